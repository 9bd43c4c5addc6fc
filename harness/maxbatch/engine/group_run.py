"""Sees one group of compared cells through: asks its plan what to run, and records the answers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from maxbatch.engine.budgets import BudgetChecks, MeterChoice
from maxbatch.engine.journal import TrialEnded
from maxbatch.engine.scheduler import Job, Kind, in_turns
from maxbatch.engine.trial_log import Measurement, cell_key
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec
from maxbatch.meters import Meter
from maxbatch.metrics import metric_of
from maxbatch.metrics.base import Attempt, Group, Metric, Order, Subject
from maxbatch.metrics.plan import Plan
from maxbatch.results.digest import digest
from maxbatch.results.format import Cell, Outcome, Status
from maxbatch.trial.runner import TrialResult


@dataclass(frozen=True)
class Baseline:
    """A cell as an earlier run measured it, and its environment if that can be built again."""

    run: str
    cell: Cell
    environment: EnvironmentSpec | None


@dataclass(frozen=True)
class Request:
    """Which cells to measure and compare. Cells are named by id."""

    cells: Sequence[CellSpec]
    pairs: Sequence[tuple[str, str]]
    metrics: Sequence[Metric]
    unchosen: frozenset[str] = frozenset()  # these keep what they have, and get no new trial
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    new_baselines: frozenset[str] = frozenset()
    expected: Mapping[str, Cell] = field(default_factory=dict)  # where to start each search


@dataclass
class Place:
    """Where a subject's trials run, and where they are kept."""

    spec: CellSpec
    meter: Meter
    measurement: Measurement


@dataclass(eq=False)
class GroupRun:
    request: Request
    checks: BudgetChecks
    meters: MeterChoice
    subjects: dict[str, Subject]  # by key, for all the groups of a run
    siblings: list["GroupRun"]
    rank: int
    places: dict[Subject, Place] = field(default_factory=dict)
    _jobs: dict[Order, Job] = field(default_factory=dict)
    _said: dict[Subject, str] = field(default_factory=dict)
    _plan: Plan | None = None  # none while an environment or its budget is awaited

    def __post_init__(self) -> None:
        self._pool, self._trials = self.checks.environments, self.checks.trials
        self.pairs: list[tuple[Subject, Subject]] = []

    def resolve(self) -> None:
        """Finds each cell's key, as things now stand, and goes on from the trials under it."""
        request, matrix = self.request, self._pool.matrix
        self.places = {}
        known = {spec.id: found for spec in request.cells if (found := self._subject(spec))}
        self.pairs = [(known[a], known[b]) for a, b in request.pairs if {a, b} <= known.keys()]
        stored = [name for name in known if name in request.baselines]
        self.pairs += [(self._baseline(known[name]), known[name]) for name in stored]
        for (subject, _), job in self._jobs.items():
            if subject not in self.places:
                job.cancelled.set()
        if self.places and not any(map(self._changes_a_meter, list(self.places))):
            group = Group(list(self.places), self.pairs, matrix.threshold, matrix.resolution)
            self._plan = Plan(group, request.metrics)
            self._advance(group.subjects)

    def _changes_a_meter(self, subject: Subject) -> bool:
        """A model under another meter has other keys, in whichever group it is."""
        place = self.places[subject]
        record = self._pool.records.get(place.spec.environment.name)
        check = record and place.meter.forks and self.checks.result(record, place.meter)
        ignored = check and check.result == "ignored"
        changes = not subject.is_stored and (
            (ignored and self.meters.note_ignored_cap(place.spec.environment.name))
            or self.meters.note_outside_pool(place.spec.model, place.measurement.outside_pool)
        )
        for group in self.siblings if changes else ():
            group.resolve()
        return changes

    def _subject(self, spec: CellSpec) -> Subject | None:
        if not (record := self._pool.record(spec.environment)):
            return None
        model, meter, device = spec.model, self.meters.meter(spec.model), self._pool.device
        measurement = self._trials.measurement(cell_key(record, meter, spec.id, model))
        check, is_chosen = self.checks.result(record, meter), spec.id not in self.request.unchosen
        if not (is_chosen or (measurement.trials and check)):
            return None
        if measurement.key not in self.subjects:
            cell = Cell(
                id=spec.id,
                environment=spec.environment.name,
                model=model.name,
                command=list(model.command or ()),
                params=model.params,
                search=model.search,
                step=model.step,
                model_hash="",
                device=meter.device,
                device_name=device.name,
                meter=meter.name,
                budget_bytes=meter.size,
                imitates=(model.memory and model.memory.card) or "",
                threads=device.threads,
                timeout=model.timeout,
                duration=model.duration,
                require=model.require,
                measurement_id=measurement.id,
            )
            cell.trials, cell.cut_short = measurement.trials, measurement.cut_short
            self.subjects[measurement.key] = Subject(cell, model)
        subject, baseline = self.subjects[measurement.key], self.request.baselines.get(spec.id)
        cell, problem = subject.cell, check.reason if check else ""
        subject.model, cell.measure = model, list(model.measure)
        subject.can_run = is_chosen and not problem
        subject.becomes_baseline = spec.id in self.request.new_baselines
        subject.like = baseline.cell if baseline else self.request.expected.get(spec.id)
        subject.can_skip_allocator_retry = bool(device.card and meter.pool_bytes) and (
            framework_named(record.framework).can_skip_allocator_retry(record.packages)
        )
        if problem:
            cell.status, cell.reason, cell.trials = Status.UNAVAILABLE, problem, []
            for name in ("first_oom", *(metric.name for metric in self.request.metrics)):
                setattr(cell, name, None)
        elif not check:
            self.checks.allows_trials(spec.environment, meter, self.resolve)
        self.places[subject] = Place(spec, meter, measurement)
        return subject

    def _baseline(self, today: Subject) -> Subject:
        place = self.places[today]
        baseline = self.request.baselines[place.spec.id]
        key = digest(baseline.run, baseline.environment, place.measurement.id)
        measurement, environment = self._trials.measurement(key), baseline.environment
        if key not in self.subjects:
            self.subjects[key] = Subject(baseline.cell.model_copy(), today.model, is_stored=True)
        subject = self.subjects[key]
        record = environment and self._pool.records.get(environment.name)
        check = record and self.checks.result(record, place.meter)
        subject.can_run = bool(environment) and not (check and check.reason)
        subject.cell.trials = [*baseline.cell.trials, *measurement.trials * subject.can_run]
        spec = replace(place.spec, environment=environment or place.spec.environment)
        self.places[subject] = Place(spec, place.meter, measurement)
        return subject

    def _advance(self, changed: Sequence[Subject]) -> None:
        if self._plan is None:
            return
        start, end = self._plan.advance(changed)
        for order in end:
            self._jobs[order].cancelled.set()
        places = [self.places[subject] for subject, _ in start]
        allowed = self.checks.allows_trials
        if not all([allowed(p.spec.environment, p.meter, self.resolve) for p in places]):  # noqa: C419 (each starts its own)
            self._plan = None
            return
        alone = bool(start) and metric_of(start[0][1].purpose).runs_alone
        # A card is never shared, two cards are not one machine, and a command cannot take turns.
        can_share = not self._pool.cards and self._pool.scheduler.most >= 2
        if alone and len(start) == 2 and can_share and not places[0].spec.model.command:
            self._submit("alone", start)
        else:
            for order in start:
                self._submit("alone" if alone else "trial", [order])

    def _submit(self, kind: Kind, orders: list[Order]) -> None:
        works, places = [], [self.places[subject] for subject, _ in orders]
        for (subject, attempt), place in zip(orders, places, strict=True):
            runner = self._pool.runners[place.spec.environment.name]
            works.append(functools.partial(runner.trial, place.spec.model, place.meter, attempt))
            subject.running.add(attempt)
            state = f"{attempt.purpose}, {subject.cell.search} {attempt.size}"
            self._pool.progress.update(place.spec.id, state)

        def on_asleep() -> None:
            subject, attempt = orders[0]
            subject.in_allocator_retry.add(attempt)
            self._advance([subject] if subject in self.places else [])

        def on_end(answers: list[tuple[TrialResult, str]] | None) -> None:
            for number, order in enumerate(orders):
                self._record(*order, places[number], answers[number] if answers else None)
            current = [subject for subject, _ in orders if subject in self.places]
            if not any(map(self._changes_a_meter, current)):
                self._advance(current)
            for (subject, attempt), place in zip(orders, places, strict=True):
                self._report(subject, place, metric_of(attempt.purpose))

        job = Job(
            kind,
            lambda control: (
                in_turns(works[0], works[1], control) if works[1:] else [works[0](control)]
            ),
            on_end,
            on_asleep,
            (self.rank + list(self.places).index(orders[0][0])) // self._pool.scheduler.most,
        )
        self._jobs |= dict.fromkeys(orders, self._pool.scheduler.submit(job))

    def _record(
        self,
        subject: Subject,
        attempt: Attempt,
        place: Place,
        answer: tuple[TrialResult, str] | None,
    ) -> None:
        result, log = answer or (None, "")
        subject.end(attempt, outcome := result.trial.outcome if result else None)
        del self._jobs[subject, attempt]
        if not result and attempt.size <= (subject.cell.first_oom or attempt.size):
            return  # it was interrupted, and will be asked for again
        name = f"{place.spec.id}-{attempt.purpose}-{attempt.size}"
        entry = TrialEnded(
            key=place.measurement.key,
            measurement_id=place.measurement.id,
            result=result,
            size=attempt.size,
            is_lasting=outcome in (None, Outcome.FIT, Outcome.OOM),
            log_file=self._pool.journal.keep_log(name, log),
        )
        self._trials.record(place.measurement, entry)
        if result and subject.is_stored and subject.can_run:
            subject.cell.trials.append(result.trial)

    def _report(self, subject: Subject, place: Place, metric: Metric) -> None:
        cell = subject.cell
        if not subject.running:
            is_settled = not subject.is_stored and cell.status is not Status.UNFINISHED
            text = metric.sentence(cell) if is_settled else ""
            self._pool.progress.finish(
                place.spec.id, text if text != self._said.get(subject) else ""
            )
            self._said[subject] = text
