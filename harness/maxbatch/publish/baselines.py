"""Sets a run beside the baselines of its cells, and names each comparison that cannot be made."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from maxbatch.metrics.plan import compare
from maxbatch.publish.export import Exporter
from maxbatch.results.format import PRIVATE, Cell, Earlier, Gap, Run, Status
from maxbatch.results.store import load

SIZES = {"max", "need"}


@dataclass(frozen=True)
class Baselines:
    runs: Mapping[str, str]  # the id of each cell's baseline run
    places: Mapping[str, Path]  # by id: the runs that are still there
    advice: str  # how to take a change as meant

    @classmethod
    def of_run(cls, path: Path) -> "Baselines":
        """A cell that the run had in its matrix and left out is not a new one."""
        run, advice = load(path), "If that is meant, give --against a run of the matrix as it is."
        cells = [*run.planned, *(cell.id for cell in run.cells)]
        return cls(dict.fromkeys(cells, run.id), {run.id: path}, advice)

    def attach(self, run: Run, chosen: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, Cell]]:
        """Gives each baseline with its run's id. `run` gets their environments, and its gaps."""
        read, found, planned = functools.cache(load), {}, {*run.planned, *chosen}
        cells_at = functools.cache(lambda place: {cell.id: cell for cell in read(place).cells})
        run.earlier, run.gaps = {}, []
        for name, source in self.runs.items():
            problem = ""
            if name not in planned:
                problem = "has a baseline, and is not in the matrix. Was it renamed or removed?"
            elif name not in chosen or source == run.id:
                continue
            elif not (place := self.places.get(source)):
                problem = f"has lost its baseline: the night {source} is gone. Restore that folder."
            elif not (cell := cells_at(place).get(name)):
                problem = f"has no baseline, since {source} did not measure it."
            else:
                part = run.earlier.setdefault(source, Earlier(started=read(place).started))
                record = read(place).environment_of(cell)
                record.budget_checks = [each for each in record.budget_checks if not each.reason]
                part.environments[cell.environment_key] = record
                found[name] = source, _keep_figures(cell)
                # A run of 0.2 does not say whether it searched only to find a size for the rest.
                had = cell.measure or [m for m in cell.metrics() if m != "max"] or ["max"]
                # A need is compared with that of any search, and a search has a need of its own.
                has = {*chosen[name], *(SIZES if SIZES & {*chosen[name]} else ())}
                if dropped := ", ".join(each for each in had if each not in has):
                    problem = f"has a baseline for '{dropped}', which is no longer measured."
            if problem:
                reason = f"{name} {problem} {self.advice}"
                run.gaps.append(Gap(cell=name, reason=reason, baseline=source))
        return found

    def judge(self, run: Run) -> None:
        """A baseline that the sweep ran trials on keeps them. Others give no witness."""
        cells, tried = {cell.id: cell for cell in run.cells}, run.by_side()
        found = self.attach(run, {name: cell.metrics() for name, cell in cells.items()})
        run.comparisons = [each for each in run.comparisons if each.before.run == run.id]
        run.has_history, run.planned = True, run.planned or list(cells)
        for name, (source, cell) in found.items():
            run.earlier[source].cells.append(before := tried.get((source, name), cell))
            if cells[name].status is not Status.UNFINISHED:
                run.comparisons += compare(run, before, cells[name], source)
        run.earlier = {name: Exporter().export(part) for name, part in run.earlier.items()}


def _keep_figures(cell: Cell) -> Cell:
    """Drops its witnesses, and its text: in a run of 0.2 that may hold the user's words."""
    cell.reason, cell.command = "", cell.command and [PRIVATE]
    cell.trials = [trial for trial in cell.trials if trial.purpose != "witness"]
    for trial in cell.trials:
        trial.message = trial.log = ""
        if trial.autopsy:
            trial.autopsy.lines = []
    for result in (cell.leak, cell.time):
        if result:
            result.reason = ""
    return cell
