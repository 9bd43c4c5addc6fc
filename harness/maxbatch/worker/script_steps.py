"""Counts the steps of a script that runs its own loop, and ends it when there are enough.

The frameworks' hooks tell it of each update of the weights. The script's own loops and handlers
call it as the module `maxbatch_run`: see matrix/script/edits.py.
"""

import contextlib
import os
import sys
from typing import Any, Callable, Iterable, Iterator, List, NoReturn, Optional, Set, Tuple, Union

from .framework import Framework
from .loops import Loop, Steps, with_readings
from .model import start_work, tell_of_refusal
from .protocol import Done, Event, Request, Script, WorkerError

# The second batch is the first that is computed while another's results are held.
VALIDATION_BATCHES = 2
_OOM_TYPES = "ResourceExhaustedError", "MemoryError"
_OOM_WORDS = "out of memory", "resource_exhausted", "can't allocate memory"

Shape = Tuple[Any, ...]


def shapes_in(value: Any) -> List[Shape]:
    """Of the arrays in it that have a first axis of a known length."""
    if hasattr(value, "keys") and hasattr(value, "values") and not hasattr(value, "shape"):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [shape for item in value[:100] for shape in shapes_in(item)]
    try:
        return [(int(value.shape[0]), *tuple(value.shape)[1:])]
    except Exception:  # each kind of tensor has its own way of not knowing
        return []


class ScriptSteps:
    def __init__(
        self,
        framework: Framework,
        request: Request,
        loop: Loop,
        send: Callable[[Event], None],
        before_step: Callable[[], None],
        end: Callable[[Union[Done, BaseException]], NoReturn],
    ) -> None:
        self._framework, self._loop, self._send = framework, loop, send
        self._before_step, self._end, self._pid = before_step, end, os.getpid()
        self.request, self.script = request, Script(*request.script or ())
        self.is_timed = request.loop == "time_steps"
        self.is_endless = self.is_timed or request.loop in ("follow_memory", "examine_memory")
        self.count = self.loop_depth = self.call_depth = self._calls = 0
        self.has_optimizer = self.is_filled = self.was_cut = self.is_shortened = False
        self.gradients = self.updates = 0
        self.training_ops: Set[Any] = set()  # a graph's updates, and compiled functions by id
        self.is_eager: Callable[[], bool] = lambda: True
        self._steps: Optional[Steps] = None
        self._is_begun = self._is_marked = self._is_whole = self._is_cutting = False
        self._has_ended = False
        self._ran: Optional[int] = None  # the samples in the latest call
        self._sources: Set[Any] = set()
        self._first_source: Any = None

    def imported(self) -> None:
        if self._steps is None:
            self._work = start_work(self._framework, self.request, self._tell)
            self._steps = self._loop(self._work)
            next(self._steps)

    def _tell(self, event: Event) -> None:
        if not self._has_ended:
            self._send(event)

    def begin(self) -> None:
        """A step begins with the first call after the last one's end."""
        if not self._is_marked:
            self._is_marked = True
            self._before_step()

    @contextlib.contextmanager
    def calling(self) -> Iterator[bool]:
        """Around a call into a framework. It gives whether the script itself made that call."""
        self.call_depth += 1
        try:
            yield self.call_depth == 1
        finally:
            self.call_depth -= 1

    def saw(self, shapes: List[Shape]) -> None:
        """The inputs of a call. Sequences may have time first, and a batch may be flattened."""
        batch = self.script.batch
        self._calls += 1
        self._ran = shapes[0][0] if shapes else None
        if batch and shapes:
            axes = 2 if self.script.may_put_time_first else 1
            is_flattened = shapes[0][0] > 0 and shapes[0][0] % batch == 0
            self._is_whole |= is_flattened or any(batch in shape[:axes] for shape in shapes)

    def updated(self, source: Any) -> None:
        """Where several optimizers take turns, a step is one round of them."""
        if self._first_source is None or source in self._sources:
            self._first_source = source
        self._sources.add(source)
        if source == self._first_source:
            self._sources.clear()
            self.step_ended()

    def _has_run_the_batch(self) -> bool:
        is_known = self.script.batch and self._ran is not None and not self.is_filled
        if self._is_whole or not is_known:
            return True
        if self.count:  # the rest of an epoch
            return False
        is_short = (self._ran or 0) < self.script.batch
        cause = "Its data is the limit" if is_short else "Say where its batch is in 'batch_name'"
        self.fail(WorkerError(f"{cause}: a step ran {self._ran} samples, not {self.script.batch}"))

    def step_ended(self) -> None:
        if os.getpid() != self._pid or not self._has_run_the_batch():
            return
        self.imported()
        self.begin()
        self.count, self._is_whole, self._is_marked = self.count + 1, False, False
        try:
            self._framework.finish(None)
            next(self._steps or iter(()))
        except StopIteration as end:
            self._end(with_readings(end.value, self._work))
        except Exception as error:
            self.fail(error)

    def script_ended(self) -> NoReturn:
        """What it did after its last step counts as one more."""
        if not self.count and self.script.trains and not (self.gradients or self.updates):
            self.fail(WorkerError("It ended before a training step. Its data may be the limit"))
        if self.is_endless:
            self.fail(WorkerError(f"It ended after step {self.count or 1}, with no loop to repeat"))
        if not self.count:
            self._has_run_the_batch()
        self.imported()
        self._framework.finish(None)
        done = self._rest_of_the_loop()
        if self.count < 2:  # its only step is not to be read apart
            peak = max(done.first_peak or 0, done.pool_peak or 0)
            done = done._replace(first_peak=None, pool_peak=peak)
        self._end(with_readings(done._replace(has_ended=True), self._work))

    def _rest_of_the_loop(self) -> Done:
        """It holds the peaks so far. No more steps run, so nothing is told of any."""
        self._has_ended = True
        try:
            while True:
                next(self._steps or iter(()))
        except StopIteration as end:
            done: Done = end.value
            return done

    def fail(self, error: BaseException) -> NoReturn:
        """It is not raised, since the script might catch it."""
        tell_of_refusal(self._framework)
        self._end(error)

    def caught(self) -> None:
        """A handler that skips the batch must not make it fit."""
        error = sys.exc_info()[1]
        is_oom = type(error).__name__.endswith(_OOM_TYPES)
        is_oom |= isinstance(error, RuntimeError) and any(
            w in str(error).lower() for w in _OOM_WORDS
        )
        if error and is_oom and os.getpid() == self._pid:
            self.fail(error)

    def is_validation_due(self) -> bool:
        """The first epoch is cut short, so that the last step that is asked for comes after it."""
        is_late = self.count >= max(self.request.steps - 1, 2)
        return is_late and not (self.is_endless or self.was_cut)

    def training(self, make: Callable[[], Iterable[Any]], is_epoch: bool) -> Iterator[Any]:
        """A loop with training in it. The outermost starts again while steps are wanted."""
        self.loop_depth += 1
        is_inner, before = self.loop_depth > 1, -1
        try:
            while self.count > before:
                before, items = self.count, iter(make())
                while self.count == before or not self._cuts(is_inner, is_epoch):
                    try:
                        yield next(items)
                    except StopIteration:
                        break
                if is_inner or not (self.is_endless or self.count == 1):
                    return
        finally:
            self.loop_depth -= 1

    def _cuts(self, is_inner: bool, is_epoch: bool) -> bool:
        if (is_inner or is_epoch) and not self.call_depth and self.is_validation_due():
            self.was_cut, self.is_shortened, self._is_cutting = True, True, is_inner
            return True
        self._is_cutting &= is_inner
        return self._is_cutting

    def validation(self, items: Iterable[Any]) -> Iterator[Any]:
        """A pass over data with no training in it. Before the first step it may size the model."""
        batches, rest = 0, iter(items)
        while batches < VALIDATION_BATCHES or not self.count:
            calls = self._calls
            try:
                yield next(rest)
            except StopIteration:
                return
            batches += self._calls > calls and not self.is_endless
        self.is_shortened = True

    def repeating(self, make: Callable[[], Iterable[Any]], is_long: bool) -> Iterator[Any]:
        """The main loop of a script that trains nothing. Each turn of it is a step."""
        before = -1
        while self.count > before:
            before = self.count
            self._is_begun = False
            for item in make():
                self.again(is_long)
                yield item
            self.again(is_long)
            if not self.is_endless:
                return

    def again(self, is_long: bool) -> bool:
        """The same, in the condition of a `while`."""
        if (is_long or self.is_endless) and not self.updates:
            if self._is_begun:
                self.step_ended()
            self._is_begun = True
            self.begin()
        return True
