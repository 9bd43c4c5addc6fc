"""A budget is checked before it is trusted. Some releases ignore the cap without a word."""

from collections.abc import Sequence

from maxbatch.meters import Meter
from maxbatch.metrics.base import Attempt
from maxbatch.results.format import BudgetCheck, Outcome, Trial
from maxbatch.units import show_bytes


def test_allocations(meter: Meter) -> list[Attempt]:
    """No wait could make room for the one that is over the budget."""
    return [Attempt(size, skip_allocator_retry=size > meter.size) for size in meter.test_sizes]


def check_budget(meter: Meter, trials: Sequence[Trial], problem: str = "") -> BudgetCheck | None:
    """None until the trials tell. `problem` is what is known to be wrong without them."""
    found = BudgetCheck(meter=meter.name, budget_bytes=meter.size, result="holds", reason=problem)
    done = {trial.size: trial for trial in trials}
    for size in meter.test_sizes:
        if found.reason:
            break
        if not (trial := done.get(size)):
            return None
        sizes = f"{show_bytes(size)} in a budget of {show_bytes(meter.size)}"
        if trial.outcome is Outcome.FIT and size > meter.size:
            found.result = "ignored"
            found.reason = f"It does not keep to the {meter.name} meter: it fitted {sizes}."
            return found
        if trial.outcome is not (Outcome.FIT if size < meter.size else Outcome.OOM):
            what = "does not start" if trial.before_build else f"failed to allocate {sizes}"
            found.reason = f"It {what}: {trial.message}"
    found.result = "broken" if found.reason else "holds"
    return found
