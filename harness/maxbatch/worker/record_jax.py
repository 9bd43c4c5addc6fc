"""JAX's live arrays and compiled programs. They tell what takes the memory, the meter how much."""

import importlib
import re
from typing import Any, ContextManager, Optional, Set

from . import xla_dump
from .protocol import Block, Recorded, Request
from .recording import GRADIENT, MARK, Recorder, Scope

# As in jit(step)/transpose(jvp(encoder))/mul.
_FUNCTION = re.compile(r"\b(p?jit|pmap)\([^()]*\)")
_TRANSFORM = re.compile(r"\w+\(|\)")
_CONTROL = {"", "while", "body", "cond", "checkpoint", "rematted_computation", "closed_call"}


class JaxRecorder(Recorder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        xla_dump.dump_to(self.folder)
        self._before_steps: Optional[Set[str]] = None

    def start(self, keras: Any) -> None:
        self._jax = importlib.import_module("jax")
        self.follow_keras(keras)

    def span(self, name: str) -> ContextManager[Any]:
        """Only a program's metadata has it."""
        scope: ContextManager[Any] = self._jax.named_scope(name)
        return scope

    def before_step(self) -> None:
        if self._before_steps is None:
            self._before_steps = xla_dump.dumped(self.folder)

    def stop(self) -> Recorded:
        scopes = {MARK + str(number): scope for scope, number in self.scopes.items()}

        def site_of(name: str, op: str) -> int:
            *path, last = _TRANSFORM.sub("", _FUNCTION.sub("", name.partition("[")[0])).split("/")
            path = [part for part in path if part not in _CONTROL]
            own = Scope(path[-1], re.sub(r"_\d+$", "", path[-1])) if path else Scope()
            scope = next((scopes[part] for part in reversed(path) if part in scopes), own)
            if "transpose(" in name:
                scope = scope._replace(phase=GRADIENT.phase)
            return self.site(name, op or last, scope)

        dumps = xla_dump.dumped(self.folder)
        in_steps = dumps - (self._before_steps or set())
        programs = [xla_dump.read_program(path, site_of) for path in sorted(in_steps or dumps)]
        site = self.site("", "array", Scope())
        arrays = [Block(array.nbytes, -1, 1, site) for array in self._jax.live_arrays()]
        tensors = xla_dump.open_buffers(arrays, set(), programs, [0]) or arrays
        return Recorded(list(self.sites), [], tensors, [0])
