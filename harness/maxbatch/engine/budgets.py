"""Chooses each model's meter, and checks each budget once in each environment."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from maxbatch.device.choose import Device
from maxbatch.engine.environment_pool import EnvironmentPool
from maxbatch.engine.journal import TrialEnded
from maxbatch.engine.scheduler import Job
from maxbatch.engine.trial_log import Measurement, TrialLog, cell_key
from maxbatch.environments import tensorflow
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec, ModelSpec
from maxbatch.meters import Meter, make_meter
from maxbatch.metrics.budget_check import check_budget, test_allocations
from maxbatch.results.format import BudgetCheck, Environment, MeterName, Outcome
from maxbatch.trial.runner import TrialResult
from maxbatch.units import show_bytes


@dataclass
class MeterChoice:
    device: Device
    asked: MeterName | None
    deciding: set[str] = field(default_factory=set)  # the environments that must share a meter
    reason: str = ""  # why every model has the process meter
    outside_pool: dict[str, str] = field(default_factory=dict)  # why a family of models has

    def meter(self, model: ModelSpec) -> Meter:
        pooled = not (model.command or self.reason or model.family in self.outside_pool)
        name = (self.asked or "allocator") if pooled else "process"
        return make_meter(self.device.kind, name, self.device.model_budget(model))

    @property
    def _is_free(self) -> bool:
        return not (self.asked or self.device.card or self.reason)

    def consider(self, environments: Iterable[tuple[EnvironmentSpec, Environment | None]]) -> None:
        for spec, record in environments:
            self.deciding.add(spec.name)
            if self._is_free and (reason := _why_no_pool(spec, record)):
                self.reason = f"{spec.name} {reason}"

    def note_ignored_cap(self, environment: str) -> bool:
        """Returns whether any model's meter changed."""
        if changes := self._is_free and environment in self.deciding:
            self.reason = f"{environment} ignores a cap on its CPU allocator"
        return changes

    def note_outside_pool(self, model: ModelSpec, reason: str) -> bool:
        if changes := bool(reason) and self._is_free and model.family not in self.outside_pool:
            self.outside_pool[model.family] = reason
        return changes


def _why_no_pool(spec: EnvironmentSpec, record: Environment | None) -> str | None:
    if record is None:  # not built in this run, so go by what it asks for
        has_packages = spec.pins or spec.user_managed or spec.lock
        framework = framework_named(spec.backend or ("tensorflow" if has_packages else None))
        return framework.why_no_cpu_pool(tensorflow.asked_version(spec))
    framework = framework_named(record.framework)
    # One that is unavailable is in no comparison.
    return (
        None if record.problem else framework.why_no_cpu_pool(framework.version_in(record.packages))
    )


@dataclass
class BudgetChecks:
    environments: EnvironmentPool
    trials: TrialLog
    # By key: those who wait for a check that is running, and its sizes that have fallen asleep.
    _waiting: dict[str, list[Callable[[], None]]] = field(default_factory=dict)
    _asleep: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def _measurement(self, record: Environment, meter: Meter) -> Measurement:
        return self.trials.measurement(cell_key(record, meter, "", None))

    def result(self, record: Environment, meter: Meter) -> BudgetCheck | None:
        """Also notes it in the record. None until it is known."""
        measurement = self._measurement(record, meter)
        found = check_budget(meter, measurement.trials)
        if reason := record.problem or meter.why_unfit_for(framework_named(record.framework)):
            return BudgetCheck(
                meter=meter.name, budget_bytes=meter.size, result="broken", reason=reason
            )
        if found and meter.test_sizes and found not in record.budget_checks:
            record.budget_checks.append(found)
            record.facts |= measurement.facts
            record.log = record.log or "".join(trial.log for trial in measurement.trials[:1])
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
        if found := self.result(pool.records[spec.name], meter):
            return found.result == "holds"
        measurement = self._measurement(pool.records[spec.name], meter)
        done = {trial.size for trial in measurement.trials}
        if measurement.key not in self._waiting:
            self._waiting[measurement.key] = []
            self._start(spec.name, meter, measurement, done)
        if then not in self._waiting[measurement.key]:
            self._waiting[measurement.key].append(then)
        return done | self._asleep[measurement.key] >= set(meter.test_sizes)

    def _start(self, name: str, meter: Meter, measurement: Measurement, done: set[int]) -> None:
        pool, key = self.environments, measurement.key
        task = f"{name} under {show_bytes(meter.size)}"
        pool.progress.update(task, f"checking the budget ({meter.name} meter)")

        def tell_waiters(asleep: int = 0) -> None:
            self._asleep[key] |= {asleep} if asleep > meter.size else set()
            for then in list(self._waiting[key]):
                then()

        def on_end(answer: tuple[TrialResult, str] | None) -> None:
            if answer is None:
                return
            trial, was_open = answer[0].trial, not check_budget(meter, measurement.trials)
            expected = Outcome.OOM if trial.size > meter.size else Outcome.FIT
            entry = TrialEnded(
                key=key,
                measurement_id=measurement.id,
                result=answer[0],
                size=trial.size,
                is_lasting=trial.outcome in (expected, Outcome.FIT),
                log_file=pool.journal.keep_log(f"{name}-budget-{trial.size}", answer[1]),
            )
            self.trials.record(measurement, entry)
            if was_open and (found := check_budget(meter, measurement.trials)):
                pool.progress.finish(task, found.reason or "the budget holds")
            tell_waiters()

        for attempt in reversed(test_allocations(meter)):  # the one that sleeps goes first
            if attempt.size not in done:
                work = functools.partial(pool.runners[name].trial, None, meter, attempt)
                on_asleep = functools.partial(tell_waiters, attempt.size)
                pool.scheduler.submit(Job("trial", work, on_end, on_asleep, rank=-1))
