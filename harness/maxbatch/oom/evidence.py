"""Finds the signatures in a text."""

import math
from dataclasses import dataclass

from maxbatch.oom.signatures import DTYPE_BYTES, SIGNATURES, Source
from maxbatch.results.format import Allocation


@dataclass(frozen=True)
class Evidence:
    source: Source
    line: str
    allocator: str
    refused: Allocation | None

    @property
    def in_main_memory(self) -> bool:
        """As opposed to on a card."""
        return self.source == "host" or "cpu" in self.allocator or "host" in self.allocator


def find_evidence(text: str) -> Evidence | None:
    """The most telling sign in `text` that memory ran out, if there is one."""
    for source, pattern in SIGNATURES:
        if found := pattern.search(text):
            fields = found.groupdict()
            start = text.rfind("\n", 0, found.start()) + 1
            line = text[start : found.end()] + text[found.end() :].partition("\n")[0]
            return Evidence(source, line.strip(), fields.get("allocator") or "", _refused(fields))
    return None


def _refused(fields: dict[str, str | None]) -> Allocation | None:
    if (axes := fields.get("shape")) is not None:
        shape = [int(axis) for axis in axes.split(",") if axis]
        dtype = fields.get("dtype")
        each = DTYPE_BYTES.get(dtype or "")
        return Allocation(shape=shape, dtype=dtype, bytes=each * math.prod(shape) if each else None)
    count = fields.get("bytes")
    return Allocation(bytes=int(count)) if count else None
