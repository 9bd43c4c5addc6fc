"""The environments of a bisection: built when a trial needs them, and removed once passed over."""

import contextlib
from dataclasses import dataclass, field

from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, ModelSpec
from maxbatch.results.format import Cell, Environment, Status
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import find_proof, is_proved, prove_budgets, why_unusable
from maxbatch.sweep.plan import new_cell
from maxbatch.sweep.prepare import prepare, request_of
from maxbatch.sweep.stale import digester, still_holds


@dataclass
class Bench:
    lab: Lab
    model: ModelSpec
    # Packages that every version shares. Others are fetched past uv's cache, and leave nothing.
    shared: set[str] | None = None
    _leases: dict[str, contextlib.ExitStack] = field(default_factory=dict)

    def record(self, spec: EnvironmentSpec) -> Environment:
        return self.lab.run.environments[spec.name]

    def cell(self, spec: EnvironmentSpec) -> Cell:
        """Installs nothing where the stored one still holds."""
        lab, wanted = self.lab, CellSpec(spec, self.model)
        record, cell = lab.run.environments.get(spec.name), lab.cells().get(wanted.id)
        if (
            not record
            or record.request != request_of(lab, spec)
            or (record.problem and spec.name not in self._leases)
        ):
            self.install(spec)
        current = digester()
        if cell and still_holds(lab, cell, wanted, current):
            return cell
        with lab.editing():
            if cell and cell.trials:
                lab.progress.say(
                    f"The trials of {cell.id} no longer hold. {lab.store.set_aside()} keeps them."
                )
            fresh = new_cell(lab, wanted, current)
            lab.run.cells = [*(each for each in lab.run.cells if each is not cell), fresh]
        return fresh

    def install(self, spec: EnvironmentSpec) -> None:
        lab = self.lab
        if spec.name in self._leases:
            return
        lab.progress.update(spec.name, "building the environment")
        leases = self._leases[spec.name] = lab.leases.enter_context(contextlib.ExitStack())
        stored = lab.run.environments.get(spec.name)
        record = prepare(lab, spec, stored, leases, inherit=False, shared=self.shared)
        with lab.editing():
            lab.run.environments[spec.name] = record
        lab.progress.finish(
            spec.name, f"unavailable: {record.problem}" if record.problem else "installed"
        )

    def ready(self, spec: EnvironmentSpec) -> CellSpec | None:
        """None where no trial can run, and then the cell says why."""
        wanted = CellSpec(spec, self.model)
        self.install(spec)
        if not self.record(spec).problem:
            prove_budgets(self.lab, [wanted])
        return wanted if self.is_sound(spec, wait=False) else None

    def is_sound(self, spec: EnvironmentSpec, *, wait: bool = True) -> bool:
        """Whether it was built and keeps to the budget."""
        if wait:
            is_proved(self.lab, CellSpec(spec, self.model))
        record, cell = self.record(spec), self.cell(spec)
        problem = why_unusable(record, self.lab.budget(self.model))
        if problem or cell.status is Status.UNAVAILABLE:
            with self.lab.editing():
                cell.status, cell.reason = (
                    Status.UNAVAILABLE if problem else Status.UNFINISHED,
                    problem,
                )
        return not problem

    def is_proved(self, spec: EnvironmentSpec) -> bool:
        """Whether stored trials may be used as they are."""
        return bool(self.model.command and self.lab.device.card) or bool(
            find_proof(self.record(spec), self.lab.budget(self.model))
        )

    def release(self, spec: EnvironmentSpec) -> None:
        if leases := self._leases.pop(spec.name, None):
            is_proved(self.lab, CellSpec(spec, self.model))
            self.lab.proving.pop((spec.name, self.lab.budget(self.model)), None)
            if runner := self.lab.runners.pop(spec.name, None):
                self.lab.forks.drop(runner.ready.python)
            leases.close()
