"""A budget is checked before it is trusted. Some releases ignore the cap without a word."""

from collections.abc import Sequence

from maxbatch.meters import Meter
from maxbatch.metrics.base import Attempt
from maxbatch.results.format import BudgetCheck, Outcome, Trial
from maxbatch.units import show_bytes


def test_allocations(meter: Meter) -> list[Attempt]:
    """No wait could make room for the one that is over the budget."""
    return [
        Attempt(size, skip_allocator_retry=size > meter.size and meter.device == "gpu")
        for size in meter.test_sizes
    ]


def check_budget(meter: Meter, trials: Sequence[Trial]) -> BudgetCheck | None:
    """None until the trials tell."""
    done = {trial.size: trial for trial in trials}
    for size in meter.test_sizes:
        if not (trial := done.get(size)):
            return None
        if trial.outcome is (Outcome.FIT if size < meter.size else Outcome.OOM):
            continue
        sizes = show_bytes(size), show_bytes(meter.size)
        if trial.outcome is Outcome.FIT:
            reason = "It does not keep to the {} meter: {} fitted in a budget of {}."
            reason = reason.format(meter.name, *sizes)
        elif trial.before_build:
            reason = f"It does not start: {trial.message}"
        else:
            reason = "It failed to allocate {} of {}: {}".format(*sizes, trial.message)
        return BudgetCheck(
            meter=meter.name,
            budget_bytes=meter.size,
            result="ignored" if trial.outcome is Outcome.FIT else "broken",
            reason=reason,
        )
    return BudgetCheck(meter=meter.name, budget_bytes=meter.size, result="holds")
