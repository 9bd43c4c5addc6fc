"""Chooses each model's meter, and checks each budget once in each environment."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from maxbatch.engine.environment_pool import EnvironmentPool
from maxbatch.engine.scheduler import Job
from maxbatch.engine.trial_log import Measurement, TrialLog, cell_key
from maxbatch.environments import tensorflow
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, ModelSpec
from maxbatch.meters import Meter, make_meter
from maxbatch.metrics.base import Attempt
from maxbatch.metrics.budget_check import check_budget, test_allocations
from maxbatch.results.format import BudgetCheck, Environment, MeterName, Outcome
from maxbatch.trial.runner import Answer
from maxbatch.units import show_bytes


@dataclass
class Budgets:
    """A model gets the allocator, unless versions or trials show that it cannot serve."""

    environments: EnvironmentPool
    trials: TrialLog
    asked: MeterName | None
    reason: str = ""  # why every model has the process meter
    outside_pool: dict[str, str] = field(default_factory=dict)  # why a family of models has
    # By key: those who wait for a check that is running, and its sizes that are not busy.
    _waiting: dict[str, dict[Callable[[], None], None]] = field(default_factory=dict)
    _asleep: set[tuple[str, int]] = field(default_factory=set)

    def meter(self, model: ModelSpec) -> Meter:
        pooled = not (model.command or self.reason or model.family in self.outside_pool)
        name, device = (
            (self.asked or "allocator") if pooled else "process",
            self.environments.device,
        )
        return make_meter(device.kind, name, device.model_budget(model))

    @property
    def _is_free(self) -> bool:
        return not (self.asked or self.environments.cards or self.reason)

    def consider(self, environments: Iterable[tuple[EnvironmentSpec, Environment | None]]) -> None:
        """These must share a meter."""
        for spec, record in environments:
            if self._is_free and (reason := _why_no_pool(spec, record)):
                self.reason = f"{spec.name} {reason}"

    def learn(self, spec: CellSpec, meter: Meter, outside_pool: str) -> bool:
        """Takes in what a cell's trials and check have shown. Returns whether a meter changed."""
        if not (self._is_free and meter.pool_bytes) or spec.model.family in self.outside_pool:
            return False
        check = self.check(self.environments.records[spec.environment.name], meter)
        if check and check.result == "ignored":
            self.reason = f"{spec.environment.name} ignores a cap on its CPU allocator"
        elif outside_pool:
            self.outside_pool[spec.model.family] = outside_pool
        return bool(self.reason or outside_pool)

    def check(self, record: Environment, meter: Meter) -> BudgetCheck | None:
        """Also notes it in the record. None until it is known."""
        measurement = self.trials.measurement(cell_key(record, meter, "", None))
        problem = record.problem or meter.why_unfit_for(framework_named(record.framework))
        found = check_budget(meter, measurement.trials, problem)
        if found and measurement.trials and found not in record.budget_checks:
            record.budget_checks.append(found)
            record.facts |= measurement.facts
            record.log = record.log or max(trial.log for trial in measurement.trials)
        return found

    def allows_trials(self, spec: EnvironmentSpec, meter: Meter, then: Callable[[], None]) -> bool:
        """Starts what is missing, and calls `then` at each piece of news.

        An allocation over the budget that has fallen asleep has met the cap, so trials need not
        wait for its answer. Their results do.
        """
        pool = self.environments
        if spec.name not in pool.runners:
            pool.install(spec, then)
            return False
        if found := self.check(pool.records[spec.name], meter):
            return found.result == "holds"
        measurement = self.trials.measurement(cell_key(pool.records[spec.name], meter, "", None))
        key, done = measurement.key, {trial.size for trial in measurement.trials}
        due = [attempt for attempt in test_allocations(meter) if attempt.size not in done]
        for attempt in reversed(due) if key not in self._waiting else ():  # the sleeper first
            self._start(spec.name, meter, measurement, attempt)
        self._waiting.setdefault(key, {})[then] = None
        return all(each.size > meter.size and (key, each.size) in self._asleep for each in due)

    def _start(self, name: str, meter: Meter, measurement: Measurement, attempt: Attempt) -> None:
        pool, task = self.environments, f"{name} under {show_bytes(meter.size)}"
        pool.progress.update(task, f"testing the budget with {show_bytes(attempt.size)}")

        def tell_waiters() -> None:
            self._asleep.add((measurement.key, attempt.size))
            for then in list(self._waiting[measurement.key]):
                then()

        def on_end(answer: Answer | None) -> None:
            if answer:
                lasts = (Outcome.FIT, Outcome.OOM) if attempt.size > meter.size else (Outcome.FIT,)
                self.trials.record(measurement, f"{name}-budget", attempt.size, answer, lasts)
                if len(measurement.trials) == 2 and (
                    found := check_budget(meter, measurement.trials)
                ):
                    pool.progress.finish(task, found.reason or "the budget holds")
                tell_waiters()

        work = functools.partial(pool.runners[name].trial, None, meter, attempt)
        pool.scheduler.submit(Job("trial", work, on_end, tell_waiters, rank=-1))


def _why_no_pool(spec: EnvironmentSpec, record: Environment | None) -> str | None:
    if record is None:  # not built in this run, so go by what it asks for
        has_packages = spec.pins or spec.user_managed or spec.lock
        framework = framework_named(spec.framework or ("tensorflow" if has_packages else None))
        return framework.why_no_cpu_pool(tensorflow.asked_version(spec))
    framework = framework_named(record.framework)
    reason = framework.why_no_cpu_pool(framework.version_in(record.packages))
    return None if record.problem else reason  # one that is unavailable is in no comparison
