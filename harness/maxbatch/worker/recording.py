"""Records every allocation of a trial. Each framework's subclass is in record_NAME.py."""

import bisect
import functools
import importlib
import os
import re
import tempfile
from collections import defaultdict
from typing import Any, Callable, ContextManager, Dict, Iterator, List, NamedTuple, Optional, Tuple

from .protocol import Block, Recorded, Request, Site, WorkerError

MARK = "maxbatch:"  # and a scope's number: the name of a span in the framework's own profile
STEP = "maxbatch step"
MOST_NAME = 200  # characters
# About a million events. A longer trace is not read, and its cell goes by the meter's peaks.
MOST_TRACE_BYTES = 2**28


class Scope(NamedTuple):
    """A layer, or a part of training, that is running."""

    layer: str = ""
    kind: str = ""
    phase: str = ""  # gradient or optimizer


GRADIENT = Scope(phase="gradient")
OPTIMIZER = Scope("optimizer", "optimizer", "optimizer")
LOSS = Scope("loss", "loss")


class Span(NamedTuple):
    start: float
    end: float
    value: Any


class PoolEvent(NamedTuple):
    time: float
    thread: int
    address: int
    size: int  # none for a block that is given back
    name: str = ""  # of the op, where the event says


def within(outer: Scope, inner: Scope) -> Scope:
    named = inner if inner.layer else outer
    return Scope(named.layer, named.kind, inner.phase or outer.phase)


def open_spans(spans: List[Span], times: List[float]) -> Iterator[List[Span]]:
    """Those around each of the times, which are in order, with the outermost first."""
    waiting = sorted(spans, key=lambda span: (-span.start, span.end))
    around: List[Span] = []
    for time in times:
        while waiting and waiting[-1].start <= time:
            around.append(waiting.pop())
        around = [span for span in around if span.end >= time]
        yield around


class Recorder:
    def __init__(self, request: Request) -> None:
        """Made before the framework starts."""
        self.request = request
        self.folder = tempfile.mkdtemp()
        self.scopes: Dict[Scope, int] = {}
        self.sites: Dict[Site, int] = {}
        self._known: Dict[Tuple[str, ...], int] = {}
        self.modules: Dict[str, str] = {}
        self.running = Scope()

    def start(self, keras: Any) -> None:
        raise NotImplementedError

    def span(self, name: str) -> ContextManager[Any]:
        """Marks a stretch of time in the framework's profile."""
        raise NotImplementedError

    def stop(self) -> Recorded:
        raise NotImplementedError

    def before_step(self) -> None:
        with self.span(STEP):
            pass

    def kind_of(self, layer: Any) -> str:
        """Its class, spelled as Keras names a layer."""
        name = type(layer).__name__
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
        kind = "model" if name in ("Functional", "Sequential", "Model") else kind
        self.modules[kind] = str(type(layer).__module__).partition(".")[0]
        return kind

    def mark(self, scope: Scope) -> str:
        return MARK + str(self.scopes.setdefault(scope, len(self.scopes)))

    def follow(self, owner: Any, name: str, scope_of: Callable[[Any], Scope]) -> None:
        """Notes the scope while a method runs. It keeps no tensor that the caller does not."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)  # which also keeps AutoGraph from converting it
        def followed(this: Any, *arguments: Any, **options: Any) -> Any:
            outer = self.running
            self.running = within(outer, scope_of(this))
            try:
                with self.span(self.mark(self.running)):
                    return original(this, *arguments, **options)
            finally:
                self.running = outer

        setattr(owner, name, followed)

    def follow_keras(self, keras: Any) -> None:
        if keras is None:
            return
        for name in ("__call__", "add_weight"):
            self.follow(keras.layers.Layer, name, lambda it: Scope(it.name, self.kind_of(it)))
        self.follow(keras.losses.Loss, "__call__", lambda _: LOSS)
        for name in ("apply", "apply_gradients", "add_variable"):
            self.follow(keras.optimizers.Optimizer, name, lambda _: OPTIMIZER)

    def site(self, name: str, op: str, scope: Scope) -> int:
        key = (name, op, *scope)
        if key not in self._known:
            texts = ("".join(filter(str.isprintable, str(text)))[-MOST_NAME:] for text in key)
            self._known[key] = self.sites.setdefault(Site(*texts), len(self.sites))
        return self._known[key]

    def pair_events(
        self,
        events: List[PoolEvent],
        marks: List[Span],
        ops: Dict[int, List[Span]],
        site_of: Callable[[PoolEvent, Scope, List[Span]], int],
    ) -> Tuple[List[Block], List[float]]:
        """The blocks and the steps' starts. From here on, time is the count of events.

        `events` are in order, and `ops` has each thread's spans. `marks` count for every thread.
        """
        times: Dict[int, List[float]] = defaultdict(list)
        for event in events:
            times[event.thread].append(event.time)
        ops_around = {thread: open_spans(ops.get(thread, []), times[thread]) for thread in times}
        scopes = {MARK + str(number): scope for scope, number in self.scopes.items()}
        clock = [event.time for event in events]
        marked = open_spans([mark for mark in marks if mark.value in scopes], clock)
        blocks: List[Block] = []
        held: Dict[int, Tuple[int, Optional[Span]]] = {}  # by address: which block, from which op
        for now, (event, around) in enumerate(zip(events, marked)):
            running = next(ops_around[event.thread])
            op = running[-1] if running else None
            if event.size:
                site = site_of(event, scopes[around[-1].value] if around else Scope(), running)
                held[event.address] = len(blocks), op
                blocks.append(Block(event.size, now, len(events), site))
            elif event.address in held:
                number, maker = held.pop(event.address)
                is_scratch = maker is not None and event.time <= maker.end
                blocks[number] = blocks[number]._replace(end=now, is_scratch=is_scratch)
        starts = sorted(mark.start for mark in marks if mark.value == STEP)
        # A script in which no step was found is one step as a whole.
        return blocks, [bisect.bisect(clock, start) - 0.5 for start in starts] or [-0.5]


def read_trace(path: str) -> bytes:
    if os.path.getsize(path) > MOST_TRACE_BYTES:
        raise WorkerError("its profile is too long to read")
    with open(path, "rb") as file:
        return file.read()


def make_recorder(request: Request) -> Recorder:
    importlib.import_module(f".record_{request.framework}", __package__)
    return Recorder.__subclasses__()[0](request)
