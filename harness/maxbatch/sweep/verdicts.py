"""Writes down what the stored trials show."""

from maxbatch.compare.judge import compare
from maxbatch.compare.size import WITNESS_RUNS, claim
from maxbatch.compare.time import ROUNDS, timed
from maxbatch.results.format import Cell, Comparison, Status, Verdict
from maxbatch.sweep.lab import Lab


def compare_cells(lab: Lab, *, complete: bool) -> list[Comparison]:
    """Unless the sweep is `complete`, a pair that still has trials to run gets no verdict yet."""
    cells, run = lab.cells(), lab.run
    pairs = [(cells[a], cells[b], "") for a, b in lab.matrix.pairs() if a in cells and b in cells]
    pairs += [
        (old, cells[n], name) for n, (name, old) in run.earlier_selves().items() if n in cells
    ]
    comparisons = []
    for before, after, earlier in pairs:
        if after.status is Status.UNFINISHED or (
            before.status is Status.UNFINISHED and not earlier
        ):
            continue
        for metric in lab.matrix.models[after.model].measure:
            comparison = compare(run, before, after, metric, earlier)
            if complete or not _is_pending(comparison, before, after, run.threshold):
                comparisons.append(comparison)
    return comparisons


def _is_pending(comparison: Comparison, before: Cell, after: Cell, threshold: float) -> bool:
    if comparison.metric == "max":
        found = claim(before, after, threshold)
        return found is not None and any(
            len(found.outcomes(cell)) < WITNESS_RUNS for cell in (before, after)
        )
    if any(
        cell.status.has_result and cell.max != 0 and not getattr(cell, comparison.metric)
        for cell in (before, after)
    ):
        return True
    return (
        comparison.metric == "time"
        and comparison.verdict is Verdict.INCONCLUSIVE
        and len(timed(after, before)) < ROUNDS
    )
