"""The one call that a sweep and a bisection make: compare these cells."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from maxbatch import paths
from maxbatch.engine.budgets import Budgets
from maxbatch.engine.environment_pool import EnvironmentPool
from maxbatch.engine.forecast import Forecast
from maxbatch.engine.group_run import GroupRun, Place, Request
from maxbatch.metrics.plan import compare
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Cell, Comparison, Run, Status


@dataclass
class Engine:
    """`run` has all that is known so far, private text included, however a call ends."""

    run: Run
    environments: EnvironmentPool
    meters: Budgets
    forecast: Forecast
    cells: dict[str, Cell] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)  # by cell id, as `cells` is
    _known: dict[str, Place] = field(default_factory=dict)  # by key
    _steps: dict[str, int] = field(default_factory=dict)

    def compare(self, request: Request) -> list[Comparison]:
        """Runs whatever trials the verdicts need and the journal lacks."""
        pool, groups = self.environments, self._groups(request)
        self.forecast.groups = groups
        chosen = [spec for spec in request.cells if spec.id not in request.unchosen]
        pool.install_all(spec.environment for spec in chosen if not pool.record(spec.environment))
        try:
            for group in groups:
                group.resolve()
            pool.scheduler.run()
            self.meters.trials.check_unchanged()
        finally:
            self._collect(request, groups)
        return self.run.comparisons

    def _groups(self, request: Request) -> list[GroupRun]:
        cells, pairs = defaultdict(list), defaultdict(list)
        group_of = {spec.id: spec.model.group for spec in request.cells}
        for spec in request.cells:
            cells[spec.model.group].append(spec)
        for pair in request.pairs:
            pairs[group_of[pair[1]]].append(pair)
        groups: list[GroupRun] = []
        rank = 0
        for name, specs in cells.items():
            part = replace(request, cells=specs, pairs=pairs[name])
            groups.append(GroupRun(part, self.meters, self._known, self._steps, groups, rank))
            rank += len(specs)
        return groups

    def _collect(self, request: Request, groups: list[GroupRun]) -> None:
        run, comparisons = self.run, []
        for place in (place for group in groups for place in group.places if not place.is_stored):
            self.cells[place.spec.id], self.places[place.spec.id] = self._complete(place), place
        order = {spec.id: number for number, spec in enumerate(self.environments.matrix.cells)}
        run.cells = sorted(self.cells.values(), key=lambda cell: order.get(cell.id, len(order)))
        records = self.environments.records
        run.environments = {cell.environment: records[cell.environment] for cell in run.cells}
        for group in groups:
            for before, after in group.pairs:
                earlier = request.baselines[after.cell.id].run if before.is_stored else ""
                if earlier:
                    run.earlier[earlier].cells.append(before.cell)
                unfinished = [s for s in (before, after) if s.cell.status is Status.UNFINISHED]
                if all(subject.is_stored for subject in unfinished):
                    comparisons += compare(run, before.cell, after.cell, earlier)
        reason = self.meters.reason
        notes = [f"Each budget is on the process's memory, because {reason}."] if reason else []
        notes += [
            f"The peak of {model} never stopped rising in the baseline, and only there: it leaks. "
            f"So it ran {steps} steps everywhere. To follow the leak, say 'measure: [leak]'."
            for model, steps in self._steps.items()
        ]
        run.notes += [note for note in notes if note not in run.notes]
        run.comparisons = sorted(comparisons, key=lambda each: each.before.run != run.id)

    def _complete(self, place: Place) -> Cell:
        cell, measurement, model = place.cell, place.measurement, place.model
        inputs = self.meters.trials.inputs(measurement)
        cell.imports = {path: min(contents) for path, contents in inputs.items() if contents}
        cell.settings, cell.libraries = measurement.settings, sorted(measurement.libraries)
        cell.outside_pool = self.meters.outside_pool.get(model.family, measurement.outside_pool)
        cell.batch_place = measurement.batch_place
        folder = place.spec.environment.place(self.environments.matrix.folder)
        files = {paths.public_name(Path(path), folder): each for path, each in cell.imports.items()}
        if model.is_shipped:
            cell.model_hash = cell.imports.get(str(model.file), "")
        else:  # the first part tells whose salt it is, since only that machine can compare it
            words = model.command or model.args or None
            cell.model_hash = f"{private_digest()[:4]}:{private_digest(files, words)}"
        return cell
