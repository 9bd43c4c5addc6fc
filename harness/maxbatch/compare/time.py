"""Did a step get slower? The statistics are pytest-benchmark's."""

from collections.abc import Iterable, Sequence
from typing import Any

from pytest_benchmark.stats import Stats

from maxbatch.compare.conditions import obstacle, unlike_sizes
from maxbatch.compare.finding import Finding
from maxbatch.results.format import Cell, Outcome, Trial, Verdict

# A round is one new process a side. More are run, this many at a time, while there is no verdict.
ROUNDS = 6
MOST_ROUNDS = 18


def stats(values: Iterable[float]) -> Any:
    found = Stats()
    for value in values:
        found.update(value)
    return found


def timed(cell: Cell, partner: Cell | None) -> list[Trial]:
    size = cell.time.size if cell.time else None
    return [trial for trial in cell.trials_for("time", partner) if trial.size == size]


def judge_time(before: Cell, after: Cell, threshold: float) -> Finding:
    if reason := obstacle(before, after) or unlike_sizes(before.time, after.time):
        return Finding(Verdict.NOT_COMPARABLE, reason=reason)
    sides = timed(before, after), timed(after, before)
    for cell, trials in zip((before, after), sides, strict=True):
        for trial in trials:
            if trial.outcome is not Outcome.FIT:
                reason = f"{cell.id} could not be timed at {trial.size}: {trial.outcome}."
                return Finding(Verdict.NOT_COMPARABLE, reason=reason)
    changes = [
        stats(b / a - 1 for a, b in zip(one.step_seconds, other.step_seconds, strict=False)).median
        for one, other in zip(*sides, strict=False)
    ]
    return judge_rounds(changes, threshold)


def judge_rounds(changes: Sequence[float], threshold: float) -> Finding:
    """Each change is between two neighbouring processes, so the machine's drift cancels."""
    if len(changes) < ROUNDS:
        return Finding(Verdict.INCONCLUSIVE, reason="Too few processes were timed.")
    found = stats(changes)
    # Few rounds must all agree. Of many, three quarters do, so that one hiccup hides nothing.
    low, high = (found.min, found.max) if len(changes) < 2 * ROUNDS else (found.q1, found.q3)
    if low >= threshold:
        return Finding(Verdict.REGRESSION, found.median)
    if high <= -threshold:
        return Finding(Verdict.IMPROVEMENT, found.median)
    if abs(found.median) < threshold and max(-found.q1, found.q3) < 2 * threshold:
        return Finding(Verdict.UNCHANGED, found.median)
    reason = (
        f"Over {len(changes)} rounds, the middle half of the changes ran from "
        f"{found.q1:+.0%} to {found.q3:+.0%}."
    )
    return Finding(Verdict.INCONCLUSIVE, found.median, reason=reason)
