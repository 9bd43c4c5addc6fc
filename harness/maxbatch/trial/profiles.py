"""What a trial showed of its steps and allocations, where it watched or recorded them."""

from pydantic import TypeAdapter

from maxbatch.meters import Meter
from maxbatch.profile.scaling import first_steps, peak_step
from maxbatch.results.format import Outcome, Trial
from maxbatch.trial.watch import WorkerOutput
from maxbatch.worker.protocol import Recorded

_RECORDED = TypeAdapter(Recorded)


def _failing_step(output: WorkerOutput, meter: Meter) -> int:
    """A poll can miss the first steps that pass the budget, which the worker's own mark has."""
    limit = meter.resident_limit
    over = (step.number - 1 for step in output.steps if limit and step.resident > limit)
    return next(over, len(output.steps) + 1)


def read_profile(trial: Trial, output: WorkerOutput, meter: Meter) -> Recorded | None:
    """Also gives the trial its steps. Those after the peak's are dropped from the record."""
    asked = trial.steps or 0
    recorded = output.recorded and _RECORDED.validate_python(output.recorded)
    if trial.watches:
        trial.steps = max(len(output.steps) + 1, asked)
        if recorded and recorded.blocks:
            trial.peak_step = peak_step(recorded, trial.size)
        elif output.done:
            trial.peak_step = output.done.peak_step
        elif trial.outcome is Outcome.OOM:
            trial.peak_step = _failing_step(output, meter)
    if not recorded or trial.outcome is not Outcome.FIT:
        return None
    return first_steps(recorded, max(asked, trial.peak_step or 0))
