"""Writes down what the stored trials show."""

from maxbatch.compare.size import WITNESS_RUNS, claim, judge_size
from maxbatch.results.format import Comparison, Side, Status
from maxbatch.sweep.lab import Lab


def compare_cells(lab: Lab) -> list[Comparison]:
    """A pair that still has trials to run gets no verdict yet."""
    cells, run = lab.cells(), lab.run
    comparisons = []
    for pair in lab.matrix.pairs():
        if any(name not in cells or cells[name].status is Status.UNFINISHED for name in pair):
            continue
        before, after = cells[pair[0]], cells[pair[1]]
        found = claim(before, after, run.threshold)
        if found and len(found.outcomes(found.worse)) < WITNESS_RUNS:
            continue
        finding = judge_size(before, after, run.threshold)
        comparisons.append(
            Comparison(
                before=Side(run=run.id, cell=before.id),
                after=Side(run=run.id, cell=after.id),
                metric="max",
                verdict=finding.verdict,
                change=finding.change,
                witness=finding.witness,
                reason=finding.reason,
            )
        )
    return comparisons
