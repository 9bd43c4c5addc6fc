"""Writes down what the stored trials show."""

from collections.abc import Callable

from maxbatch.compare.finding import Finding
from maxbatch.compare.leak import judge_leak
from maxbatch.compare.size import WITNESS_RUNS, claim, judge_size
from maxbatch.compare.time import ROUNDS, judge_time, timed
from maxbatch.results.format import Cell, Comparison, Metric, Side, Status, Verdict
from maxbatch.sweep.lab import Lab

_JUDGES: dict[Metric, Callable[[Cell, Cell, float], Finding]] = {
    "max": judge_size,
    "leak": judge_leak,
    "time": judge_time,
}


def compare_cells(lab: Lab) -> list[Comparison]:
    """A pair that still has trials to run gets no verdict yet."""
    cells, run = lab.cells(), lab.run
    comparisons = []
    for pair in lab.matrix.pairs():
        if any(name not in cells or cells[name].status is Status.UNFINISHED for name in pair):
            continue
        before, after = cells[pair[0]], cells[pair[1]]
        for metric in lab.matrix.models[after.model].measure:
            finding = _JUDGES[metric](before, after, run.threshold)
            if not run.finished and _is_pending(metric, finding, before, after, run.threshold):
                continue
            comparisons.append(
                Comparison(
                    before=Side(run=run.id, cell=before.id),
                    after=Side(run=run.id, cell=after.id),
                    metric=metric,
                    **vars(finding),
                )
            )
    return comparisons


def _is_pending(
    metric: Metric, finding: Finding, before: Cell, after: Cell, threshold: float
) -> bool:
    if metric == "max":
        found = claim(before, after, threshold)
        return found is not None and len(found.outcomes(found.worse)) < WITNESS_RUNS
    if any(
        cell.status.has_result and cell.max != 0 and not getattr(cell, metric)
        for cell in (before, after)
    ):
        return True
    return (
        metric == "time"
        and finding.verdict is Verdict.INCONCLUSIVE
        and len(timed(after, before)) < ROUNDS
    )
