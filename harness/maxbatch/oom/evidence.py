"""Finds the signatures in a text."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from maxbatch.oom.signatures import DTYPE_BYTES, SIGNATURES, Signature
from maxbatch.oom.text import Log
from maxbatch.results.format import Allocation

_MOST_MATCHES = 100


@dataclass(frozen=True)
class Evidence:
    signature: Signature
    allocator: str
    refused: Allocation | None
    log: Log
    span: tuple[int, int]

    @property
    def line(self) -> str:
        return self.log.quote(*self.span)

    @property
    def source(self) -> str:
        return self.signature.meaning

    @property
    def recognised(self) -> str:
        """Only the words that the signature knows, since the rest of the line could be anything."""
        skips_text = ".{0," in self.signature.pattern.pattern
        return self.signature.words.strip(": ") if skips_text else self.log.exactly(*self.span)

    @property
    def requested(self) -> int:
        return (self.refused.bytes or 0) if self.refused else 0

    @property
    def in_main_memory(self) -> bool:
        """As opposed to on a card."""
        return self.source == "host" or "cpu" in self.allocator or "host" in self.allocator


def find_evidence(text: str) -> Evidence | None:
    """The most telling sign in `text` that memory ran out: of several, the largest request."""
    return max(all_evidence(Log(text)), key=lambda evidence: evidence.requested, default=None)


def all_evidence(log: Log, among: Sequence[Signature] = SIGNATURES) -> list[Evidence]:
    """Each match of the first signature that has any."""
    for signature in among:
        if found := list(itertools.islice(_matches(signature, log), _MOST_MATCHES)):
            return found
    return []


def _matches(signature: Signature, log: Log) -> Iterator[Evidence]:
    for match in signature.pattern.finditer(log.squashed) if signature.key in log.squashed else ():
        # Words quoted whole, as in `if "CUDA out of memory" in ...`, are a program's source.
        around = (
            log.squashed[max(match.start() - 1, 0) : match.start()],
            log.squashed[match.end() : match.end() + 3],
        )
        if around[0] in ("'", '"') and around[1] == f"{around[0]}in":
            continue
        fields = match.groupdict()
        yield Evidence(
            signature, fields.get("allocator") or "", _refused(fields), log, match.span()
        )


def amount(text: str) -> int:
    """Bytes, from a count or from a rounded figure such as 1.53GiB."""
    number, unit = re.split(r"(?=[^\d.]|$)", text, maxsplit=1)
    power = "KMGTPE".find(unit[:1] or "B") + 1
    scale: int = 1024**power
    return int(number[:30]) * scale if number.isdigit() else round(_float(number) * scale)


def _float(number: str) -> float:
    return float(".".join(number[:30].split(".")[:2]))


def _refused(fields: dict[str, str | None]) -> Allocation | None:
    size = fields.get("amount") or fields.get("rough")
    if (axes := fields.get("shape")) is None:
        return Allocation(bytes=amount(size)) if size else None
    shape, dtype = [int(axis) for axis in axes.split(",") if axis], fields.get("dtype")
    exact = DTYPE_BYTES[dtype] * math.prod(shape) if dtype else None
    return Allocation(shape=shape, dtype=dtype, bytes=exact or (amount(size) if size else None))
