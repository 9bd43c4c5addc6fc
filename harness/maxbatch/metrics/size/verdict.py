"""Did the largest size change? A change and `unchanged` each need evidence."""

import math
from dataclasses import dataclass, replace

from maxbatch.metrics.base import STORED_TRIALS_STAND, Finding
from maxbatch.metrics.need.verdict import Shift, by_need, shift, with_growth
from maxbatch.profile.orders import WIDEST
from maxbatch.results.format import Cell, Outcome, Status, Trial, Verdict

WITNESS_RUNS = 3
# Where the need gives this many times the edge that was found, something else sets that edge.
FAR_OFF = 2.5


@dataclass(frozen=True)
class Claim:
    """Brackets far enough apart to be a change, if a witness bears them out."""

    better: Cell
    worse: Cell
    size: int
    has_need: bool = False  # the need shows the same change

    @property
    def has_failed(self) -> bool:
        sides = (self.better, Outcome.FIT), (self.worse, Outcome.OOM)
        return any(t.outcome is not due for cell, due in sides for t in self.trials(cell))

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


def outruns_need(cell: Cell, margin: float) -> bool:
    """Whether a size fitted that by the need could not."""
    edges = [line.edge(cell.budget_bytes) for line in cell.need.processes] if cell.need else []
    return bool(edges) and (cell.max or 0) > max(edges) * (1 + margin)


def _has_wrong_need(cell: Cell, threshold: float) -> bool:
    fits = [trial for trial in cell.trials_for("search") if trial.size == cell.max]
    return outruns_need(cell, threshold / 2 if len(fits) >= WITNESS_RUNS else WIDEST - 1)


def need_shift(
    before: Cell, after: Cell, threshold: float, *, stored: bool = False
) -> Shift | None:
    """None where the brackets must decide: one has no upper end, or has proved its need wrong."""
    for cell in (cell for cell in (before, after) if cell.max is not None):
        if _has_wrong_need(cell, threshold) or not (cell.max and cell.first_oom):
            return None
        if cell.need and cell.need.edge(cell.budget_bytes) > FAR_OFF * cell.first_oom:
            return None
    return shift(before, after, threshold, stored=stored)


def _noise(before: Cell, after: Cell) -> float:
    return max(cell.need.noise for cell in (before, after) if cell.need)


def claim(before: Cell, after: Cell, threshold: float) -> Claim | None:
    if before.max is None or after.max is None:
        return None
    least, greatest = _possible_changes(before, after)
    better, worse = (after, before) if least > 0 else (before, after)
    middle = ((worse.first_oom or 0) + (better.max or 0)) // 2
    found = Claim(better, worse, middle - middle % better.step)
    if not (moved := need_shift(before, after, threshold)):
        return found if max(least, -greatest) >= threshold - 1e-9 else None
    if max(least, -greatest) <= 0:
        return None
    if moved.leaning is (Verdict.REGRESSION if better is before else Verdict.IMPROVEMENT):
        return replace(found, has_need=True) if moved.is_apart else None
    # Against the need, the brackets must lie apart by more than rounding and noise could put them.
    needs = [cell.need for cell in (before, after) if cell.need]
    gap = 1 - ((worse.first_oom or 0) / (better.max or 1)) ** min(need.power for need in needs)
    # A bad order of ops is luck, and does not come in process after process.
    failures = [t for t in worse.trials_for("search") if t.outcome is Outcome.OOM]
    is_no_luck = sum(trial.size <= found.size for trial in failures) > WITNESS_RUNS
    return found if gap >= threshold + (0 if is_no_luck else _noise(before, after)) else None


def is_unchanged(before: Cell, after: Cell, threshold: float) -> bool:
    return max(map(abs, _possible_changes(before, after))) < threshold - 1e-9


def leaves_doubt(before: Cell, after: Cell, threshold: float) -> bool:
    """Whether brackets that claim no change are so wide that narrower ones might."""
    if not (moved := need_shift(before, after, threshold)):
        return not is_unchanged(before, after, threshold)
    wide = threshold + _noise(before, after)
    return not moved.leaning.is_change and not is_unchanged(before, after, wide)


def judge_size(before: Cell, after: Cell, threshold: float, *, stored: bool = False) -> Finding:
    finding = _judge(before, after, threshold, stored=stored)
    is_wrong = any(_has_wrong_need(cell, threshold) for cell in (before, after))
    return finding if is_wrong else with_growth(finding, before, after, threshold)


def _judge(before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
    change = after.max / before.max - 1 if before.max and after.max is not None else None
    moved = need_shift(before, after, threshold, stored=stored)
    if claimed := claim(before, after, threshold):
        finding = _judge_witness(claimed, before, change, stored=stored)
        # A witness that fails shows only that the edges overlap, and the need is left to judge.
        if finding.verdict.is_change or not (moved and claimed.has_failed):
            return finding
    if moved:
        return replace(by_need(moved, before, after), change=change)
    if before.max is None or after.max is None:
        return Finding(Verdict.NOT_COMPARABLE, reason="One of them was not searched.")
    if is_unchanged(before, after, threshold):
        return Finding(Verdict.UNCHANGED, change)
    for cell in (before, after):
        if cell.first_oom is None:
            reason = f"{cell.id} never ran out of memory, so {cell.max} is only a lower bound."
            advice = " Raise its 'limit'." if cell.status is Status.AT_LIMIT else ""
            return Finding(Verdict.INCONCLUSIVE, change, reason=reason + advice)
    reason = "The sizes tried allow a change of {:+.1%} to {:+.1%}, which spans the threshold."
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
        f"Running {before.search} {claimed.size} again did not confirm the difference: "
        f"{', '.join(fits) or 'not run'} in {claimed.better.id}; "
        f"{', '.join(ooms) or 'not run'} in {claimed.worse.id}."
    )
    return Finding(Verdict.INCONCLUSIVE, change, reason=reason)


def change_range(before: Cell, after: Cell) -> tuple[float, float] | None:
    """The changes in capacity that two brackets allow: 3 -> 2 stands for -50% to 0%."""
    if not (before.max and before.first_oom and after.first_oom) or after.max is None:
        return None
    return after.max / before.first_oom - 1, after.first_oom / before.max - 1
