"""TensorFlow's own profiler, which reports each event of the pool."""

import functools
import glob
import importlib
import importlib.util
import os
import re
import threading
from typing import Any, ContextManager, Dict, List, Tuple

from . import xla_dump
from .protocol import Recorded, Request
from .recording import GRADIENT, MARK, STEP, PoolEvent, Recorder, Scope, Span, read_trace

POOLS = {"cpu": "bfc_cpu_allocator_for_gpu", "gpu": "GPU_0_bfc"}
_EVENTS = "MemoryAllocation", "MemoryDeallocation"
_EAGER = "EagerLocalExecute: "
_OP = re.compile(r"([\w./>-]+):(\w+)$", re.A)
_BACKWARD = re.compile(r"(^|/)gradient(_tape|s(_\d+)?)/")


class _Level:
    """Of the host's, Python's or the device's tracer.

    2.22 takes an int for a bool, and ignores it. The device's tracer would then load CUPTI.
    """

    def __init__(self, level: int) -> None:
        self._level = level

    def __index__(self) -> int:
        return self._level

    __int__ = __index__


class TensorFlowRecorder(Recorder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        xla_dump.dump_to(self.folder)
        if request.device == "cpu":  # also under the process meter: only this allocator reports
            os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
        self._named: Dict[str, Scope] = {}  # the ops and name scopes of every graph

    def start(self, keras: Any) -> None:
        self._tf = tf = importlib.import_module("tensorflow")
        self.follow_keras(keras)
        self.follow(tf.GradientTape, "gradient", lambda _: GRADIENT)
        unique_name = tf.Graph.unique_name

        @functools.wraps(unique_name)
        def noted(*arguments: Any, **options: Any) -> Any:
            name = unique_name(*arguments, **options)
            if self.running.layer:
                self._named[name] = self.running
            return name

        tf.Graph.unique_name = noted
        profiler = tf.profiler.experimental
        profiler.start(self.folder, profiler.ProfilerOptions(_Level(2), _Level(0), _Level(0)))

    def span(self, name: str) -> ContextManager[Any]:
        trace: ContextManager[Any] = self._tf.profiler.experimental.Trace(name)
        return trace

    def _graph_site(self, name: str, op: str, marked: Scope) -> int:
        """A gradient's op, and one that Grappler made or inlined, has its origin in its name."""
        parts = name.split("/")
        paths = (
            "/".join(parts[first:end])
            for first in range(len(parts))
            for end in range(len(parts), first, -1)
        )
        known = (self._named[path] for path in paths if path in self._named)
        scope = next(known, None) if len(parts) > 1 else None
        own = [part for part in parts[:-1] if not re.search("gradient|PartitionedCall", part)]
        if scope is None and own and not marked.layer:  # a name scope of the model's own
            scope = Scope(own[-1], re.sub(r"_\d+$", "", own[-1]))
        scope = scope or marked
        if _BACKWARD.search(name):
            scope = scope._replace(phase=GRADIENT.phase)
        return self.site(name, op or re.sub(r"_\d+$", "", parts[-1]), scope)

    def stop(self) -> Recorded:
        self._tf.profiler.experimental.stop()
        events, marks, ops = self._read()
        site_for = functools.lru_cache(maxsize=None)(self._graph_site)

        def site_of(event: PoolEvent, scope: Scope, running: List[Span]) -> int:
            name, op = running[-1].value if running else ("", "")
            return site_for(event.name or name, op if event.name in ("", name) else "", scope)

        blocks, steps = self.pair_events(events, marks, ops, site_of)
        unnamed = {number for site, number in self.sites.items() if site.kind in ("", "model")}
        programs = [
            xla_dump.read_program(path, lambda name, op: site_for(name, op, Scope()))
            for path in sorted(xla_dump.dumped(self.folder))
        ]
        # The thread that calls the steps waits while one other runs a graph. Any further thread
        # could free memory while a request waits for it.
        runners = [thread for thread, name in enumerate(self._threads) if "tf_Compute" in name]
        aside = [event.thread not in (self._caller, *runners[:1]) for event in events] + [False]
        blocks = [b._replace(is_aside=aside[int(b.start)] or aside[int(b.end)]) for b in blocks]
        tensors = xla_dump.open_buffers(blocks, unnamed, programs, steps)
        return Recorded(list(self.sites), blocks, tensors, steps, threading.active_count() == 1)

    def _read(self) -> Tuple[List[PoolEvent], List[Span], Dict[int, List[Span]]]:
        (path,) = glob.glob(glob.escape(self.folder) + "/plugins/profile/*/*.xplane.pb")
        package = "tsl" if importlib.util.find_spec("tensorflow.tsl") else "core"
        space = importlib.import_module(
            f"tensorflow.{package}.profiler.protobuf.xplane_pb2"
        ).XSpace()
        space.ParseFromString(read_trace(path))
        plane = next(each for each in space.planes if each.name == "/host:CPU")
        words = {number: each.name for number, each in plane.stat_metadata.items()}
        kinds = {number: _kind(each.name) for number, each in plane.event_metadata.items()}
        events: List[PoolEvent] = []
        marks: List[Span] = []
        ops: Dict[int, List[Span]] = {}
        self._threads = [line.name for line in plane.lines]
        for thread, line in enumerate(plane.lines):
            ops[thread], origin = [], line.timestamp_ns * 1000
            for event in line.events:
                kind = kinds[event.metadata_id]
                if kind is None:
                    continue
                start = origin + event.offset_ps
                if kind in _EVENTS:
                    stats = {words[stat.metadata_id]: stat for stat in event.stats}
                    if _text(stats["allocator_name"], words) == POOLS[self.request.device]:
                        size = _number(stats["requested_bytes"]) if kind == _EVENTS[0] else 0
                        name = _text(stats["tf_op"], words) if size and "tf_op" in stats else ""
                        name = "" if name == "(null)" else name
                        events.append(PoolEvent(start, thread, _number(stats["addr"]), size, name))
                else:
                    spans = marks if isinstance(kind, str) else ops[thread]
                    spans.append(Span(start, start + event.duration_ps, kind))
                    if kind == STEP:
                        self._caller = thread
        return sorted(events, key=lambda event: event.time), marks, ops


def _kind(name: str) -> Any:
    """An event or a mark by its name, an op as its name and type, and otherwise none."""
    if name in (*_EVENTS, STEP) or name.startswith(MARK):
        return name
    if name.startswith(_EAGER):
        op = name[len(_EAGER) :]
        return ("", "function") if op.startswith("__") else (op, op)
    found = _OP.match(name)
    return found.groups() if found else None


def _text(stat: Any, words: Dict[int, str]) -> str:
    return str(stat.str_value or words.get(stat.ref_value, ""))


def _number(stat: Any) -> int:
    return int(stat.int64_value or stat.uint64_value)
