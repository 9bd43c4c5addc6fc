"""A budget is proved before it is trusted. Some releases ignore the cap without a word."""

from collections.abc import Callable

from maxbatch.results.format import Outcome, Proof, Trial
from maxbatch.trial.attempt import Attempt
from maxbatch.trial.outcome import Budget
from maxbatch.trial.runner import Runner
from maxbatch.units import MIB, show_bytes

TIMEOUT_SECONDS = 900


def prove(
    runner: Runner, budget: Budget, on_idle: Callable[[float], None]
) -> tuple[Proof, dict[str, str]]:
    """An allocation under the budget must fit and one over it must not. Also gives the facts."""
    margin = 4 * MIB if budget.meter == "allocator" else max(4 * MIB, budget.size // 50)
    proof = Proof(meter=budget.meter, budget_bytes=budget.size, result="broken")
    if budget.meter == "allocator" and not runner.ready.framework:
        proof.reason = (
            "It has no TensorFlow, so it has no allocator to hold to the budget. For JAX or "
            "PyTorch on a GPU, say 'backend: jax' or 'backend: torch'."
        )
        return proof, {}
    if (budget.device, budget.meter) == (
        "cpu",
        "allocator",
    ) and runner.ready.framework != "tensorflow":
        proof.reason = f"On a CPU, {runner.ready.framework} has no allocator to hold to the budget."
        return proof, {}
    under = runner.ballast(budget, Attempt(budget.size - margin), TIMEOUT_SECONDS)
    if under.trial.outcome is not Outcome.FIT:
        proof.reason = _failure(under.trial, budget)
        return proof, under.facts
    # No wait could make room for this one.
    too_much = Attempt(budget.size + margin, hasty=budget.device == "gpu", on_idle=on_idle)
    over = runner.ballast(budget, too_much, TIMEOUT_SECONDS).trial
    if over.outcome is Outcome.OOM:
        proof.result = "holds"
    elif over.outcome is Outcome.FIT:
        proof.result = "ignored"
        proof.reason = (
            f"It does not keep to the {budget.meter} meter: {show_bytes(over.size)} fitted in a "
            f"budget of {show_bytes(budget.size)}."
        )
    else:
        proof.reason = _failure(over, budget)
    return proof, under.facts


def _failure(trial: Trial, budget: Budget) -> str:
    what = "It does not start"
    if not trial.before_build:
        what = f"It failed to allocate {show_bytes(trial.size)} of {show_bytes(budget.size)}"
    return f"{what}: {trial.message}\n{trial.log}".strip()
