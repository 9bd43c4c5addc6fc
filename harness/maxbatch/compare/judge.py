"""The verdict on two cells, by any metric."""

from collections.abc import Callable

from maxbatch.compare.finding import Finding
from maxbatch.compare.leak import judge_leak
from maxbatch.compare.size import judge_size
from maxbatch.compare.time import judge_time
from maxbatch.results.format import Cell, Comparison, Metric, Run, Side

JUDGES: dict[Metric, Callable[[Cell, Cell, float], Finding]] = {
    "max": judge_size,
    "leak": judge_leak,
    "time": judge_time,
}


def compare(run: Run, before: Cell, after: Cell, metric: Metric, earlier: str = "") -> Comparison:
    """`earlier` is the id of the run that `before` comes from, if that is another."""
    return Comparison(
        before=Side(run=earlier or run.id, cell=before.id),
        after=Side(run=run.id, cell=after.id),
        metric=metric,
        **vars(JUDGES[metric](before, after, run.threshold)),
    )
