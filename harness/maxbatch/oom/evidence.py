"""Finds the signatures in a text."""

import itertools
import math
import re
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
    def requested(self) -> int:
        return (self.refused.bytes or 0) if self.refused else 0

    @property
    def in_main_memory(self) -> bool:
        """As opposed to on a card."""
        return self.source == "host" or "cpu" in self.allocator or "host" in self.allocator


def find_evidence(text: str) -> Evidence | None:
    """The most telling sign in `text` that memory ran out: of several, the largest request."""
    for source, pattern in SIGNATURES:
        found = [
            _evidence(source, match) for match in itertools.islice(pattern.finditer(text), 100)
        ]
        if found:
            return max(found, key=lambda evidence: evidence.requested)
    return None


def _evidence(source: Source, match: re.Match[str]) -> Evidence:
    text, fields = match.string, match.groupdict()
    start = text.rfind("\n", 0, match.start()) + 1
    line = text[start : match.end()] + text[match.end() :].partition("\n")[0]
    return Evidence(source, line.strip(), fields.get("allocator") or "", _refused(fields))


def _refused(fields: dict[str, str | None]) -> Allocation | None:
    if (axes := fields.get("shape")) is not None:
        shape = [int(axis) for axis in axes.split(",") if axis]
        dtype = fields.get("dtype")
        each = DTYPE_BYTES.get(dtype or "")
        return Allocation(shape=shape, dtype=dtype, bytes=each * math.prod(shape) if each else None)
    count = fields.get("bytes")
    return Allocation(bytes=int(count)) if count else None
