"""All that a gate looks at. The exit code and junit.xml are both made from these cases."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from maxbatch.report import labels
from maxbatch.report.findings import ComparisonView
from maxbatch.results.format import Run, Verdict


class Case(NamedTuple):
    group: str
    name: str
    kind: Literal["failure", "error", ""]
    message: str


def gate_cases(run: Run, views: list[ComparisonView]) -> Iterator[Case]:
    unfinished = " ".join(["It is unfinished. Sweep the rest.", *run.notes])
    yield Case("run", "finished", "" if run.finished else "error", unfinished)
    is_judged = run.has_history or run.comparisons or any(cell.require for cell in run.cells)
    if run.cells and not is_judged:
        advice = "Nothing was compared. Add an environment, a 'require', --against or --history."
        yield Case("run", "compared", "error", advice)
    for gap in (gap for gap in run.gaps if not gap.accepted):
        yield Case("run", "compared " + gap.cell, "error", gap.reason)
    for cell in run.cells:
        if cell.misses_requirement:
            yield Case(cell.model, cell.id, "failure", f"It misses the required {cell.require}.")
        else:
            summary = labels.summaries(cell)[0]
            yield Case(cell.model, cell.id, "" if cell.status.has_result else "error", summary)
    gating = set(map(id, run.gating()))
    for each in (each for each in views if id(each.comparison) in gating):
        passes = each.comparison.verdict in (Verdict.UNCHANGED, Verdict.IMPROVEMENT)
        yield Case(
            each.after.model,
            f"{each.after.id}: {each.what} against {each.against}",
            "" if passes else "failure" if each.is_regression else "error",
            each.sentence or each.evidence,
        )
