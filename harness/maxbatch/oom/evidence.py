"""Finds the signatures in a log, however it was wrapped, joined, coloured or stamped.

Patterns are matched against the text with all white space taken out, since a console may break a
line anywhere and a web form may join them all.
"""

import bisect
import functools
import itertools
import math
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from maxbatch.oom.signatures import DTYPE_BYTES, LOOK_ALIKES, REFUSALS, SIGNATURES, VEILS, Signature
from maxbatch.results.format import Allocation
from maxbatch.units import show_bytes

_ESCAPES = "\x1b", "^[", r"\x1b", r"\u001b", "␛"
_COLOUR = re.compile(rf"(?:{'|'.join(map(re.escape, _ESCAPES))})\[[0-9;]*[A-Za-z]")
# What CI systems and launchers put in front of every line, even in the middle of a message.
_STAMP = re.compile(
    r"\n(?:(?:[^\t\n]{1,100}\t[^\t\n]{1,100}\t)?\[?\d{4}-\d\d-\d\dT[\d:.]{8,20}(?:Z|[+-][\d:]{5})?\]?"
    r"|\[\d\d:\d\d:\d\d[\d.]{0,7}\]|\[(?:rank|default)\d+\]:|\(\w{1,60} pid=\d{1,9}\)|\d{1,4}: )"
    r"(?: ?\[rank\d+\]:)?"
)
_SPACES = " \t\n\r\f\v\0\xa0\ufeff"
_WORD = re.compile(f"[^{_SPACES}]+")
# Most signatures have one of these, so a few searches rule them all out in most of a long log.
_STEMS = "emory", "lloc", "ill", "ailed", "rror", "CU", "OOM"
# The start of a framework's log record, once squashed. Its digits must not join a number before it.
_RECORD = re.compile(r"\d{4}-\d\d-\d\dT?\d\d:\d\d:\d\d|[IWEF]\d{6}:\d\d:\d{2,10}\.")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_GAVE_UP_ON = re.compile(
    r"Allocator \(\w+\) ran out of memory .{0,200}?requested by op (?P<op>\S+)"
)
NEAR = 3000  # characters, within which an error goes on to name its op and its figures
_TRACEBACK = "Traceback(mostrecentcalllast)"
_LONGEST_STACK = 30_000
_MOST_QUOTED = 400
_MOST_MATCHES = 100


class Log:
    """`is_intact` is for one that came straight from its process, so that no line was broken."""

    def __init__(self, text: str, *, is_intact: bool = False) -> None:
        self.is_intact = is_intact
        if any(escape in text for escape in _ESCAPES):
            text = _COLOUR.sub("", text)
        lines = text.replace("\r\n", "\n").replace("\r", "\n")
        self._text = _STAMP.sub("\n", "\n" + lines)
        if self._text.isascii():
            self.squashed = self._text.translate(dict.fromkeys(map(ord, _SPACES)))
        else:  # as with a progress bar, where translate takes 40 times as long
            self.squashed = functools.reduce(lambda t, c: t.replace(c, ""), _SPACES, self._text)
        self._absent = [stem for stem in _STEMS if stem not in self.squashed]

    def has(self, key: str) -> bool:
        return not any(stem in key for stem in self._absent) and key in self.squashed

    @functools.cached_property
    def records(self) -> str:
        """`squashed`, at the same positions, with a line break where each log record starts."""
        return _RECORD.sub(lambda found: "\n" * len(found[0]), self.squashed)

    @functools.cached_property
    def _words(self) -> tuple[list[int], list[int]]:
        """Where each word starts, in the squashed text and in the original."""
        spans = [word.span() for word in _WORD.finditer(self._text)]
        lengths = (end - start for start, end in spans)
        return list(itertools.accumulate(lengths, initial=0)), [start for start, _ in spans]

    def _origin(self, position: int) -> int:
        squashed, original = self._words
        word = bisect.bisect_right(squashed, position) - 1
        return original[word] + position - squashed[word]

    def exactly(self, start: int, end: int) -> str:
        """This part of `squashed`, with its spaces."""
        return " ".join(self._text[self._origin(start) : self._origin(end - 1) + 1].split())

    def has_in_a_line(self, words: str, start: int, end: int) -> bool:
        return words in self._text[self._origin(start) : self._origin(end - 1) + 2]

    def stack(self, start: int, end: int) -> str:
        """This part of `squashed` with its traceback, which only an allocator's own line leads."""
        text, earliest = self.squashed, max(start - _LONGEST_STACK, 0)
        if (before := text.rfind(_TRACEBACK, earliest, start)) >= 0:
            return text[before : end + NEAR]
        after = text.find(_TRACEBACK, end)
        later = text[after : after + _LONGEST_STACK] if after >= 0 else ""
        return text[max(start - NEAR, 0) : end + NEAR] + later

    def quote(self, start: int, end: int) -> str:
        """The line that holds this part of `squashed`, or the part alone if that line is long."""
        start, end = self._origin(start), self._origin(end - 1) + 1
        before = self._text[max(start - _MOST_QUOTED, 0) : start].rpartition("\n")[2]
        after = self._text[end : end + _MOST_QUOTED].partition("\n")[0]
        before, after = (part if len(part) < _MOST_QUOTED else "" for part in (before, after))
        return _CONTROL.sub("", before + self._text[start:end].replace("\n", "") + after).strip()


@dataclass(frozen=True)
class Evidence:
    signature: Signature
    fields: dict[str, str]  # the named groups of its pattern
    log: Log
    span: tuple[int, int]

    @property
    def allocator(self) -> str:
        return self.fields.get("allocator", "")

    @functools.cached_property
    def refused(self) -> Allocation | None:
        return _refused(self.fields)

    @property
    def figures(self) -> dict[str, int]:
        named = self.fields.items()
        return {name: amount(text) for name, text in named if name.endswith("_bytes")}

    @property
    def told(self) -> str:
        """The signature's meaning, with this match's figures in it."""
        shown = {name: show_bytes(size) for name, size in self.figures.items()}
        return string.Template(self.signature.meaning).substitute(self.fields | shown)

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
        """Whether the memory that ran out was the machine's, and not a card's."""
        return self.source == "host" or "cpu" in self.allocator or "host" in self.allocator


def find_evidence(text: str) -> Evidence | None:
    """The most telling sign in a trial's log that memory ran out: of several, the largest."""
    found = oom_evidence(Log(text, is_intact=True))
    return max(found, key=lambda evidence: evidence.requested, default=None)


def oom_evidence(log: Log, among: Sequence[Signature] = SIGNATURES) -> list[Evidence]:
    """A refusal that a framework may get over counts only beside an error that it can cause."""
    if found := all_evidence(log, among):
        return found
    is_veiled = all_evidence(log, VEILS) and not all_evidence(log, LOOK_ALIKES)
    return all_evidence(log, REFUSALS) if is_veiled else []


def refused_program(log: str) -> str:
    """The line in which a compiled program was refused its memory.

    TensorFlow 2.23 goes on as if such a step had run. A refusal before the program's compilation
    has ended is autotuning's, which tries something else.
    """
    for found in [*_GAVE_UP_ON.finditer(log)][-_MOST_MATCHES:]:
        if 0 <= log.rfind(f"] Compiled {found['op']} ") < found.start():
            return found[0]
    return ""


def all_evidence(log: Log, among: Sequence[Signature]) -> list[Evidence]:
    """Each match of the first signature that has any."""
    for signature in among:
        if found := list(itertools.islice(_matches(signature, log), _MOST_MATCHES)):
            return found
    return []


def _matches(signature: Signature, log: Log) -> Iterator[Evidence]:
    for match in signature.pattern.finditer(log.squashed) if log.has(signature.key) else ():
        if log.is_intact and not log.has_in_a_line(signature.words, *match.span()):
            continue
        # Words quoted whole, as in `if "CUDA out of memory" in ...`, are a program's source.
        quote = log.squashed[max(match.start() - 1, 0) : match.start()]
        if not (quote in ("'", '"') and log.squashed.startswith(f"{quote}in", match.end())):
            fields = {name: text for name, text in match.groupdict().items() if text is not None}
            yield Evidence(signature, fields, log, match.span())


def amount(text: str) -> int:
    """Bytes, from a count or from a rounded figure such as 1.53GiB."""
    number, unit = re.split(r"(?=[^\d.]|$)", text, maxsplit=1)
    scale: int = 1024 ** ("KMGTPE".find(unit[:1].upper() or "B") + 1)
    digits = ".".join(number[:30].split(".")[:2])
    return int(digits) * scale if number.isdigit() else round(float(digits) * scale)


def _refused(fields: dict[str, str]) -> Allocation | None:
    said = None
    if size := fields.get("amount") or fields.get("rough"):
        said = Allocation(bytes=amount(size), is_rounded=not re.fullmatch(r"\d+(B|bytes)?", size))
    if (axes := fields.get("shape")) is None:
        return said
    shape, dtype = [int(axis) for axis in axes.split(",") if axis], fields.get("dtype")
    exact = DTYPE_BYTES[dtype] * math.prod(shape) if dtype else None
    sized = Allocation(bytes=exact) if exact else said or Allocation()
    return sized.model_copy(update={"shape": shape, "dtype": dtype})
