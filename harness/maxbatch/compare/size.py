"""Did the largest size change?"""

from dataclasses import dataclass

from maxbatch.compare.conditions import obstacle
from maxbatch.compare.finding import Finding
from maxbatch.results.format import Cell, Outcome, Trial, Verdict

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

    def outcomes(self, cell: Cell) -> list[Outcome]:
        return [trial.outcome for trial in self.trials(cell)]


def claim(before: Cell, after: Cell, threshold: float) -> Claim | None:
    if obstacle(before, after):
        return None
    for better, worse in ((before, after), (after, before)):
        if not better.max or worse.first_oom is None or worse.first_oom > better.max:
            continue
        # The closest that the two true edges can be, so that resolution makes no verdict.
        ratio = (worse.first_oom - 1) / better.max
        ratio **= min(before.exponent or 1, after.exponent or 1) if worse.max else 1
        gap = 1 - ratio if worse is after else (1 / ratio - 1 if ratio else threshold)
        if gap >= threshold - 1e-9:
            middle = (worse.first_oom + better.max) // 2
            return Claim(better, worse, middle - middle % better.step)
    return None


def judge_size(before: Cell, after: Cell, threshold: float) -> Finding:
    if reason := obstacle(before, after):
        return Finding(Verdict.NOT_COMPARABLE, reason=reason)
    change = after.max / before.max - 1 if before.max and after.max is not None else None
    claimed = claim(before, after, threshold)
    if claimed is None:
        for cell in (before, after):
            if cell.first_oom is None:
                reason = f"{cell.id} never ran out of memory, so {cell.max} is only a lower bound."
                return Finding(Verdict.INCONCLUSIVE, change, reason=reason)
        return Finding(Verdict.UNCHANGED, change)
    fits, ooms = claimed.outcomes(claimed.better), claimed.outcomes(claimed.worse)
    if fits == [Outcome.FIT] * WITNESS_RUNS and ooms == [Outcome.OOM] * WITNESS_RUNS:
        verdict = Verdict.REGRESSION if claimed.worse is after else Verdict.IMPROVEMENT
        return Finding(verdict, change, claimed.size)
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
