"""Sees one group of compared cells through: asks its plan what to run, and records the answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

from maxbatch.device.choose import Device
from maxbatch.engine.budgets import Budgets
from maxbatch.engine.scheduler import Job, Kind, in_turns
from maxbatch.engine.trial_log import Measurement, cell_key
from maxbatch.frameworks import framework_named
from maxbatch.matrix.carried import Carried, carried_files
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec
from maxbatch.meters import CpuAllocator, GpuAllocator, Meter
from maxbatch.metrics import metric_of
from maxbatch.metrics.base import Attempt, Group, Metric, Subject
from maxbatch.metrics.need.policy import steps_despite_leak
from maxbatch.metrics.plan import Plan
from maxbatch.results.digest import digest
from maxbatch.results.format import Cell, Status
from maxbatch.trial.runner import Answer

_DOING = {
    "profile": "profiling",
    "need": "profiling",
    "search": "trying",
    "witness": "confirming with",
    "leak": "looking for a leak at",
    "time": "timing",
}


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


@dataclass(eq=False, kw_only=True)
class Place(Subject):
    """A subject, with where its trials run and where they are kept."""

    spec: CellSpec
    meter: Meter
    measurement: Measurement
    jobs: dict[Attempt, Job] = field(default_factory=dict)
    said: str = ""

    def carried(self, folder: Path) -> Carried:
        """The user's own files that its trials used. `folder` is the matrix's."""
        model, at_ref = self.spec.model, self.spec.environment.place
        if model.is_shipped:
            return Carried()
        return carried_files(self.cell.imports, model.file and at_ref(model.file), at_ref(folder))

    def in_full(self, attempt: Attempt) -> Attempt:
        """With what the cell's profiles have shown: how many steps, and whether to wait."""
        is_futile = self.cell.is_serial and attempt.purpose in ("search", "witness")
        return attempt._replace(
            steps=None
            if self.model.command
            else attempt.steps or self.model.steps or self.cell.steps,
            skip_allocator_retry=attempt.skip_allocator_retry or is_futile,
        )


@dataclass(eq=False)
class GroupRun:
    request: Request
    budgets: Budgets
    known: dict[str, Place]  # by key, for all the groups of a run
    steps: dict[str, int]  # by group, where a baseline's leak has fixed them
    siblings: list["GroupRun"]
    rank: int
    places: list[Place] = field(default_factory=list)
    pairs: list[tuple[Subject, Subject]] = field(default_factory=list)
    _plan: Plan | None = None  # none while an environment or its budget is awaited

    def __post_init__(self) -> None:
        self._pool, self._trials = self.budgets.environments, self.budgets.trials

    @property
    def is_done(self) -> bool:
        return self._plan is not None and self._plan.stage >= len(self._plan.metrics)

    def resolve(self) -> None:
        """Finds each cell's key, as things now stand, and goes on from the trials under it."""
        request, matrix, earlier = self.request, self._pool.matrix, self.places
        today = {spec.id: place for spec in request.cells if (place := self._place(spec))}
        stored = {name: self._baseline(today[name]) for name in today if name in request.baselines}
        self.places = [*today.values(), *stored.values()]
        self.pairs = [(today[a], today[b]) for a, b in request.pairs if a in today and b in today]
        self.pairs += [(place, today[name]) for name, place in stored.items()]
        for job in (job for old in {*earlier} - {*self.places} for job in old.jobs.values()):
            job.cancelled.set()
        if (
            today
            and not any(map(self._changes_a_meter, today.values()))
            and not self._changes_steps()
        ):
            group = Group([*self.places], self.pairs, matrix.threshold, matrix.resolution)
            self._plan = Plan(group, request.metrics)
            self._advance(self.places)

    def _changes_a_meter(self, place: Place) -> bool:
        """A model under another meter has other keys, in whichever group it is."""
        changes = self.budgets.learn(place.spec, place.meter, place.measurement.outside_pool)
        for group in self.siblings if changes else ():
            group.resolve()
        return changes

    def _changes_steps(self) -> bool:
        """A model with other steps has other keys too."""
        pairs = [(before.cell, after.cell) for before, after in self.pairs if not before.is_stored]
        model = self.places[0].model
        if model.steps or not (steps := steps_despite_leak(pairs)):
            return False
        self.steps[model.group] = steps
        self.resolve()
        return True

    def _place(self, spec: CellSpec) -> Place | None:
        if not (record := self._pool.record(spec.environment)):
            return None
        if not spec.model.steps and spec.model.group in self.steps:
            spec = replace(spec, model=replace(spec.model, steps=self.steps[spec.model.group]))
        model, meter, request = spec.model, self.budgets.meter(spec.model), self.request
        measurement = self._trials.measurement(cell_key(record, meter, spec.id, model))
        check, is_chosen = self.budgets.check(record, meter), spec.id not in request.unchosen
        if not (is_chosen or (measurement.trials and check)):
            return None
        if not (place := self.known.get(measurement.key)):
            cell = _new_cell(spec, meter, self._pool.device, measurement)
            place = Place(cell, model, spec=spec, meter=meter, measurement=measurement)
            framework, packages = framework_named(record.framework), record.packages
            place.can_skip_allocator_retry = isinstance(meter, GpuAllocator) and (
                framework.can_skip_allocator_retry(packages)
            )
            place.has_cpu_pool = isinstance(meter, CpuAllocator)
            place.can_record = not model.command and framework.can_record(packages)
        cell, baseline = place.cell, request.baselines.get(spec.id)
        place.spec, place.model = spec, model
        cell.measure, cell.require = list(model.measure), model.require
        place.can_run = is_chosen and not (check and check.reason)
        place.becomes_baseline = spec.id in request.new_baselines
        place.like = baseline.cell if baseline else request.expected.get(spec.id)
        if not check:
            self.budgets.allows_trials(spec.environment, meter, self.resolve)
        elif check.reason:
            place.cell = _new_cell(spec, meter, self._pool.device, measurement)
            place.cell.status, place.cell.reason = Status.UNAVAILABLE, check.reason
            place.cell.trials = []
        return self.known.setdefault(measurement.key, place)

    def _baseline(self, today: Place) -> Place:
        baseline = self.request.baselines[today.spec.id]
        environment, meter = baseline.environment, today.meter
        kept = self._trials.measurement(digest(baseline.run, environment, today.measurement.id))
        spec = replace(today.spec, environment=environment or today.spec.environment)
        cell = baseline.cell.model_copy()
        new = Place(cell, spec.model, is_stored=True, spec=spec, meter=meter, measurement=kept)
        place = self.known.setdefault(kept.key, new)
        record = environment and self._pool.records.get(environment.name)
        check = record and self.budgets.check(record, meter)
        place.can_run = bool(environment) and not (check and check.reason)
        place.cell.trials = [*baseline.cell.trials, *(kept.trials if place.can_run else ())]
        return place

    def _advance(self, changed: Sequence[Place]) -> None:
        if self._plan is None:
            return
        start, end = cast(tuple[Orders, Orders], self._plan.advance(changed))
        for place, attempt in end:
            place.jobs[attempt].cancelled.set()
        allows = self.budgets.allows_trials
        allowed = [allows(place.spec.environment, place.meter, self.resolve) for place, _ in start]
        if not all(allowed):
            self._plan = None
            return
        # A card is never shared, two cards are not one machine, and a command cannot take turns.
        can_share = not self._pool.cards and self._pool.scheduler.most >= 2
        is_round = len(start) == 2 and metric_of(start[0][1].purpose).runs_alone
        together = is_round and can_share and not start[0][0].model.command
        for orders in [start] if together else [[order] for order in start]:
            self._submit(orders)

    def _submit(self, orders: "Orders") -> None:
        pool, (first, purpose) = self._pool, (orders[0][0], orders[0][1].purpose)
        works = [
            partial(
                pool.runners[p.spec.environment.name].trial, p.model, p.meter, p.in_full(attempt)
            )
            for p, attempt in orders
        ]

        def on_asleep() -> None:
            first.in_allocator_retry.add(orders[0][1])
            self._advance([first] if first in self.places else [])

        def on_end(answers: list[Answer] | None) -> None:
            for number, order in enumerate(orders):
                self._record(*order, answers[number] if answers else None)
            current = [place for place, _ in orders if place in self.places]
            is_changed = any(
                self._changes_a_meter(place) for place in current if not place.is_stored
            )
            if not (is_changed or (current and self._changes_steps())):
                self._advance(current)
            for place in (place for place, _ in orders if not place.running):
                is_settled = not place.is_stored and place.cell.status is not Status.UNFINISHED
                text = metric_of(purpose).sentence(place.cell) if is_settled else ""
                pool.progress.finish(place.spec.id, text if text != place.said else "")
                place.said = text

        # Searches end a few cells at a time. Other trials keep the order that they were asked in.
        rank = self.rank + (self.places.index(first) if purpose in ("profile", "search") else 0)
        kind: Kind = "alone" if metric_of(purpose).runs_alone else "trial"
        job = Job(kind, partial(in_turns, works), on_end, on_asleep, rank // pool.scheduler.most)
        pool.scheduler.submit(job)
        for place, attempt in orders:
            place.running.add(attempt)
            place.jobs[attempt] = job
            pool.progress.update(
                place.spec.id, f"{_DOING[purpose]} {place.cell.search} {attempt.size}"
            )

    def _record(self, place: Place, attempt: Attempt, answer: Answer | None) -> None:
        place.end(attempt, answer[0].trial.outcome if answer else None)
        del place.jobs[attempt]
        # One that was only interrupted will be asked for again.
        if answer or attempt.size > (place.cell.first_oom or attempt.size):
            self._trials.record(place.measurement, place.spec.id, attempt.size, answer)
        if answer and place.is_stored and place.can_run:
            place.cell.trials.append(answer[0].trial)


Orders = list[tuple[Place, Attempt]]


def _new_cell(spec: CellSpec, meter: Meter, device: Device, measurement: Measurement) -> Cell:
    model = spec.model
    shared = "params", "search", "step", "timeout", "duration", "require", "measure"
    cell = Cell(
        **{name: getattr(model, name) for name in shared},
        id=spec.id,
        environment=spec.environment.name,
        model=model.name,
        command=list(model.command or ()),
        args=list(model.args),
        model_hash="",
        device=meter.device,
        device_name=device.name,
        instructions=device.instructions,
        meter=meter.name,
        budget_bytes=meter.size,
        imitates=(model.memory and model.memory.card) or "",
        threads=device.threads,
        measurement_id=measurement.id,
    )
    cell.trials, cell.cut_short = measurement.trials, measurement.cut_short
    return cell
