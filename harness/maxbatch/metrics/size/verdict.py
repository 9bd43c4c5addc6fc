"""Did the largest size change? A change and `unchanged` each need evidence."""

import math
from dataclasses import dataclass

from maxbatch.metrics.base import STORED_TRIALS_STAND, Finding
from maxbatch.results.format import Cell, Outcome, Status, Trial, Verdict

WITNESS_RUNS = 3


@dataclass(frozen=True)
class Claim:
    """Brackets far enough apart to be a change, if a witness bears them out."""

    better: Cell
    worse: Cell
    size: int

    def trials(self, cell: Cell) -> list[Trial]:
        partner = self.worse if cell is self.better else self.better
        return [t for t in cell.trials_for("witness", partner) if t.size == self.size]


def _possible_changes(before: Cell, after: Cell) -> tuple[float, float]:
    """The least and the greatest change that the sizes inside two brackets allow."""
    power = min(before.exponent or 1, after.exponent or 1)

    def highest(cell: Cell) -> float:
        return cell.first_oom - cell.step if cell.first_oom else math.inf

    def change(old: float, new: float) -> float:
        return 0 if old == new else math.pow(new / old, power) - 1 if old else math.inf

    return change(highest(before), after.max or 0), change(before.max or 0, highest(after))


def claim(before: Cell, after: Cell, threshold: float) -> Claim | None:
    least, greatest = _possible_changes(before, after)
    if max(least, -greatest) < threshold - 1e-9:
        return None
    better, worse = (after, before) if least > 0 else (before, after)
    middle = ((worse.first_oom or 0) + (better.max or 0)) // 2
    return Claim(better, worse, middle - middle % better.step)


def is_unchanged(before: Cell, after: Cell, threshold: float) -> bool:
    return max(map(abs, _possible_changes(before, after))) < threshold - 1e-9


def judge_size(before: Cell, after: Cell, threshold: float, *, stored: bool = False) -> Finding:
    if before.max is None or after.max is None:
        return Finding(Verdict.NOT_COMPARABLE, reason="One of them was not searched.")
    change = after.max / before.max - 1 if before.max else None
    if claimed := claim(before, after, threshold):
        return _judge_witness(claimed, before, change, stored=stored)
    if is_unchanged(before, after, threshold):
        return Finding(Verdict.UNCHANGED, change)
    for cell in (before, after):
        if cell.first_oom is None:
            reason = f"{cell.id} never ran out of memory, so {cell.max} is only a lower bound."
            advice = " Raise its 'limit'." if cell.status is Status.AT_LIMIT else ""
            return Finding(Verdict.INCONCLUSIVE, change, reason=reason + advice)
    reason = "The brackets allow a change of {:+.1%} to {:+.1%}, which spans the threshold."
    reason = reason.format(*_possible_changes(before, after))
    return Finding(Verdict.INCONCLUSIVE, change, reason=reason)


def _judge_witness(claimed: Claim, before: Cell, change: float | None, *, stored: bool) -> Finding:
    """A baseline is run again with today's code, which may be the very thing that changed."""
    fits, ooms = ([t.outcome for t in claimed.trials(c)] for c in (claimed.better, claimed.worse))
    agreed = [fits.count(Outcome.FIT), ooms.count(Outcome.OOM)]
    old, new = agreed if claimed.better is before else agreed[::-1]
    if new == WITNESS_RUNS and (old == WITNESS_RUNS or (stored and not old)):
        verdict = Verdict.REGRESSION if claimed.better is before else Verdict.IMPROVEMENT
        return Finding(verdict, change, claimed.size, "" if old else STORED_TRIALS_STAND)
    reason = (
        f"The witness, {claimed.size}, did not bear out the brackets: "
        f"{', '.join(fits) or 'not run'} in {claimed.better.id}; "
        f"{', '.join(ooms) or 'not run'} in {claimed.worse.id}."
    )
    return Finding(Verdict.INCONCLUSIVE, change, reason=reason)


def change_range(before: Cell, after: Cell) -> tuple[float, float] | None:
    """The changes in capacity that two brackets allow: 3 -> 2 stands for -50% to 0%."""
    if not (before.max and before.first_oom and after.first_oom) or after.max is None:
        return None
    return after.max / before.first_oom - 1, after.first_oom / before.max - 1
