"""The gate as JUnit XML: a case fails or errs exactly where `--fail-on-regression` would."""

from collections.abc import Iterator
from typing import NamedTuple

from maxbatch.report import words
from maxbatch.report.findings import ComparisonView
from maxbatch.report.templating import fill
from maxbatch.results.format import Run, Verdict

_KINDS = {
    Verdict.REGRESSION: "failure",
    Verdict.INCONCLUSIVE: "error",
    Verdict.NOT_COMPARABLE: "error",
}


class Case(NamedTuple):
    group: str
    name: str
    kind: str
    message: str


def render(run: Run, views: list[ComparisonView]) -> str:
    return fill("junit.xml", run=run, cases=list(_cases(run, views)))


def _cases(run: Run, views: list[ComparisonView]) -> Iterator[Case]:
    yield Case(
        "run",
        "finished",
        "" if run.finished else "error",
        " ".join(["It is unfinished.", *run.notes]),
    )
    for cell in run.cells:
        if cell.misses_requirement:
            yield Case(cell.model, cell.id, "failure", f"It misses the required {cell.require}.")
        else:
            yield Case(
                cell.model,
                cell.id,
                "" if cell.status.has_result else "error",
                words.summaries(cell)[0],
            )
    gating = set(map(id, run.gating()))
    for each in (each for each in views if id(each.comparison) in gating):
        name = f"{each.after.id}: {each.what} against {each.against}"
        yield Case(
            each.after.model,
            name,
            _KINDS.get(each.comparison.verdict, ""),
            each.sentence or each.evidence,
        )
