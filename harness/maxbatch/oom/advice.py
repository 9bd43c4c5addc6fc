"""What to try about a failure, from advice.toml."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from maxbatch.oom.evidence import Evidence
from maxbatch.results.format import OomDiagnosis
from maxbatch.units import GIB, MIB

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

_ABSURD = 10_000 * GIB
# A smaller array is no data set. It was only the last straw for a pool that was full already.
_LEAST_DATA_SET = 64 * MIB


@dataclass(frozen=True)
class Advice:
    kind: str
    says: str
    batch_helps: bool | None
    batch: str
    steps: list[str]


def advise(kind: str, evidence: Evidence | None = None) -> Advice:
    """The entry `kind`, with the steps that suit the framework that printed `evidence`."""
    stack = evidence.log.stack(*evidence.span) if evidence else ""
    marks = _TABLES["frameworks"].items()
    framework = next((name for name, mark in marks if re.search(mark, stack)), "other")
    entry = _TABLES["kinds"][kind]
    entry = _TABLES["kinds"].get(entry.get("like"), {}) | {"says": ""} | entry
    steps = [_TABLES["steps"][name] for name in entry["steps"]]
    steps = [step if isinstance(step, str) else step.get(framework) for step in steps]
    return Advice(kind, entry["says"], entry.get("helps"), entry["batch"], [*filter(None, steps)])


def kind_of_oom(evidence: Evidence, diagnosis: OomDiagnosis, clues: list[Evidence]) -> str:
    size = diagnosis.requested_bytes or 0
    if size >= _ABSURD:
        return "absurd"
    if diagnosis.cause == "crowded":
        return "crowded"
    if evidence.in_main_memory and "bfc" not in evidence.allocator:
        return evidence.signature.advice or ("large_array" if size >= GIB else "main_memory")
    hints = [each.signature.advice for each in (*clues, evidence)]
    is_small = 0 < size < _LEAST_DATA_SET
    if hinted := [kind for kind in hints if kind and not (kind == "data_set" and is_small)]:
        return hinted[0]
    if diagnosis.during == "update" and not diagnosis.op:  # in a graph, the passes overlap
        return "optimizer"
    shape = evidence.refused and evidence.refused.shape
    if shape and diagnosis.limit_bytes and size > diagnosis.limit_bytes * shape[0]:
        return "one_sample"
    if diagnosis.cause == "unknown" and size and diagnosis.in_use_bytes and diagnosis.limit_bytes:
        return "outside_pool"
    return diagnosis.cause
