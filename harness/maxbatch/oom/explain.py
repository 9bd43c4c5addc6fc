"""A verdict on a log from anywhere, of any size."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from maxbatch.oom import signatures
from maxbatch.oom.advice import Advice, advise, kind_of_oom
from maxbatch.oom.diagnosis import examine
from maxbatch.oom.evidence import Evidence, Log, all_evidence, oom_evidence
from maxbatch.results.format import OomDiagnosis
from maxbatch.units import count, show_bytes

Verdict = Literal["oom", "not_oom", "ambiguous"]

# Each block is read with the end of the last, so that no message is missed for being cut.
_OVERLAP = 4096
# Around the first failure, this many blocks are kept. An allocator's dump can take megabytes.
_BEFORE, _AFTER = 2, 3
# What a log may show short of an OOM, the most telling first.
_LESSER: list[tuple[Verdict, signatures.Signature]] = [
    *(("not_oom", each) for each in (*signatures.LOOK_ALIKES, *signatures.OTHER_CAUSES)),
    *(("ambiguous", each) for each in (*signatures.VEILS, *signatures.DOUBTS)),
    *(("not_oom", each) for each in signatures.HARMLESS),
]
_NO_SIGN = (
    "The log has no sign that memory ran out. "
    "That is no proof that it did not: a process that is killed prints nothing."
)
# Without the device's limit, a program is too large at this multiple of what XLA aimed for.
_OVER_AIM = 2


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    advice: Advice
    reason: str = ""  # of an OOM, the autopsy and the advice tell it
    line: str = ""
    notes: list[str] = field(default_factory=list)
    figures: dict[str, int] = field(default_factory=dict)
    evidence: Evidence | None = None
    autopsy: OomDiagnosis | None = None


def explain(blocks: Iterable[str]) -> Explanation:
    """Explains the first failure, since later ones often follow from it."""
    rest: Iterator[str] = iter(blocks)
    recent: list[str] = []
    best, rank = Explanation("not_oom", advise("no_sign"), _NO_SIGN), len(_LESSER)
    for block in rest:
        log = Log("".join(recent[-1:])[-_OVERLAP:] + block)
        recent = [*recent[-_BEFORE:], block]
        if oom_evidence(log, signatures.EVERY_OOM):
            text = "".join([*recent, *itertools.islice(rest, _AFTER)])
            if examined := examine(text, among=signatures.EVERY_OOM):
                return _explain_oom(*examined)
        for index, (verdict, signature) in enumerate(_LESSER[:rank]):
            if found := all_evidence(log, [signature]):
                best, rank = _explain_lesser(verdict, found[0]), index
                break
    return best


def _explain_oom(evidence: Evidence, diagnosis: OomDiagnosis) -> Explanation:
    diagnosis.lines[0] = evidence.line  # this reader owns the log
    clues = _clues(evidence)
    figures = _figures(clues)
    kind = kind_of_oom(evidence, diagnosis, clues)
    most = diagnosis.limit_bytes or _OVER_AIM * figures.get("room_bytes", math.inf)
    if kind == diagnosis.cause != "crowded" and figures.get("program_bytes", 0) > most:
        kind = "program"
    if kind in ("program", "arguments"):
        diagnosis.cause = "too_large"
    if evidence.signature.advice == "program" and evidence.requested:
        figures["program_bytes"] = evidence.requested
    notes = [each.told for each in clues if each.told]
    if evidence.in_main_memory and not evidence.requested:
        notes += _large_requests(evidence.log)
    advice = advise(kind, evidence)
    return Explanation("oom", advice, "", evidence.line, notes, figures, evidence, diagnosis)


def _explain_lesser(verdict: Verdict, evidence: Evidence) -> Explanation:
    clues = _clues(evidence)
    notes = [each.told for each in clues if each.told] + _large_requests(evidence.log)
    notes += [_NO_SIGN] * (evidence.signature in signatures.HARMLESS)
    advice = advise(evidence.signature.advice, evidence)
    return Explanation(verdict, advice, evidence.told, evidence.line, notes, _figures(clues))


def _clues(evidence: Evidence) -> list[Evidence]:
    stack = Log(evidence.log.stack(*evidence.span))
    clues: dict[str, Evidence] = {}
    for signature in signatures.CLUES:
        log = stack if signature.in_stack else evidence.log
        is_void = signature.unless and log.has(signature.unless)
        if not is_void and (found := all_evidence(log, [signature])):
            nearest = min(found, key=lambda each: abs(each.span[0] - evidence.span[0]))
            clues.setdefault(signature.pattern.pattern, nearest)
    return list(clues.values())


def _figures(clues: list[Evidence]) -> dict[str, int]:
    return {name: size for each in clues for name, size in each.figures.items()}


def _large_requests(log: Log) -> list[str]:
    if not (sizes := sorted(e.requested for e in all_evidence(log, signatures.LARGE_REQUESTS))):
        return []
    ends = " to ".join(dict.fromkeys(map(show_bytes, (sizes[0], sizes[-1]))))
    return [f"The log shows {count(len(sizes), 'large request')} for main memory, of {ends}."]
