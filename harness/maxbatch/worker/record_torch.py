"""PyTorch's own profiler, with memory on."""

import importlib
import json
import os
import weakref
from collections import defaultdict
from typing import Any, ContextManager, Dict, List

from .protocol import Recorded
from .recording import (
    GRADIENT,
    OPTIMIZER,
    PoolEvent,
    Recorder,
    Scope,
    Span,
    open_spans,
    read_trace,
)

_DEVICES = {"cpu": 0, "gpu": 1}
_BACKWARD = "autograd::engine::evaluate_function: "


class TorchRecorder(Recorder):
    def start(self, keras: Any) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._keras_layer = keras.layers.Layer if keras else ()
        self._modules: Any = weakref.WeakKeyDictionary()
        self.follow_keras(keras)
        self.follow(torch.nn.Module, "__call__", self._scope_of)
        activities = [torch.profiler.ProfilerActivity.CPU]  # the card's allocator reports to it too
        self._profiler = torch.profiler.profile(activities=activities, profile_memory=True)
        self._profiler.start()

    def _scope_of(self, module: Any) -> Scope:
        """A module has no name of its own. It gets its path in the outermost one."""
        if isinstance(module, self._keras_layer):
            return Scope()
        if module not in self._modules:
            for path, each in module.named_modules():
                kind = self.kind_of(each)
                self._modules.setdefault(each, Scope(path or kind, kind))
        scope: Scope = self._modules[module]
        return scope

    def span(self, name: str) -> ContextManager[Any]:
        span: ContextManager[Any] = self._torch.profiler.record_function(name)
        return span

    def stop(self) -> Recorded:
        self._profiler.stop()
        path = os.path.join(self.folder, "trace.json")
        self._profiler.export_chrome_trace(path)
        trace = sorted(
            json.loads(read_trace(path))["traceEvents"], key=lambda each: each.get("ts", 0)
        )
        events, marks = [], []
        ops: Dict[int, List[Span]] = defaultdict(list)
        for each in trace:
            details = each.get("args", {})
            if (
                each["name"] == "[memory]"
                and details["Device Type"] == _DEVICES[self.request.device]
            ):
                size = max(details["Bytes"], 0)
                events.append(PoolEvent(each["ts"], each["tid"], details["Addr"], size))
            elif each.get("cat") == "user_annotation":
                is_update = each["name"].startswith("Optimizer.step")
                name = self.mark(OPTIMIZER) if is_update else each["name"]
                marks.append(Span(each["ts"], each["ts"] + each["dur"], name))
            elif each.get("cat") == "cpu_op":
                spans, start = ops[each["tid"]], each["ts"]
                if not spans or start > spans[-1].end:  # only the outermost: what the model called
                    op = each["name"], details.get("Sequence number")
                    spans.append(Span(start, start + each["dur"], op))
        origins = self._origins(marks, [span for spans in ops.values() for span in spans])
        weights = {
            tensor.data_ptr(): scope
            for module, scope in self._modules.items()
            for tensor in module.parameters(recurse=False)
        }
        latest = {event.address: event for event in events}

        def site_of(event: PoolEvent, scope: Scope, running: List[Span]) -> int:
            name, sequence = running[0].value if running else ("", -1)
            if name.startswith(_BACKWARD):
                scope = origins.get(sequence, scope)._replace(phase=GRADIENT.phase)
            elif latest[event.address] is event:
                scope = weights.get(event.address, scope)
            op = name.replace(_BACKWARD, "").replace("aten::", "")
            return self.site(op, op, scope)

        blocks, steps = self.pair_events(events, marks, ops, site_of)
        return Recorded(list(self.sites), blocks, [], steps)

    def _origins(self, marks: List[Span], ops: List[Span]) -> Dict[int, Scope]:
        """An op and its gradient share a sequence number. This gives the layer of each."""
        scopes = {self.mark(scope): scope for scope in list(self.scopes)}
        forward = sorted((op.start, op.end, op.value[1]) for op in ops if _is_numbered_forward(op))
        around = open_spans(
            [mark for mark in marks if mark.value in scopes], [f[0] for f in forward]
        )
        return {op[2]: scopes[spans[-1].value] for op, spans in zip(forward, around) if spans}


def _is_numbered_forward(op: Span) -> bool:
    return op.value[1] is not None and not op.value[0].startswith(_BACKWARD)
