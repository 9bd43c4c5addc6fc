"""Sets a run beside the baselines of its cells, and names each comparison that cannot be made."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from maxbatch.results.format import PRIVATE, Cell, Earlier, Gap, MetricName, Run


@dataclass(frozen=True)
class Baselines:
    runs: Mapping[str, str]  # the id of each cell's baseline run
    load: Callable[[str], Run | None]
    advice: str  # how to take a change as meant

    @classmethod
    def of_run(cls, run: Run) -> "Baselines":
        advice = "If that is meant, give --against a run that was made since."
        return cls({cell.id: run.id for cell in run.cells}, lambda _: run, advice)

    def attach(self, run: Run, chosen: Mapping[str, Sequence[MetricName]]) -> dict[str, Cell]:
        """Gives the baseline of each chosen cell. The run gets their environments, and its gaps."""
        load, found, planned = functools.cache(self.load), {}, {*run.planned, *chosen}
        cells_of = functools.cache(lambda name: {c.id: c for c in getattr(load(name), "cells", ())})
        run.earlier, run.gaps = {}, [gap for gap in run.gaps if not gap.baseline]
        for name, source in self.runs.items():
            problem = ""
            if name not in planned:
                problem = "has a baseline, and is not in the matrix. Was it renamed or removed?"
            elif name not in chosen:
                continue
            elif not (earlier := load(source)) or not (cell := cells_of(source).get(name)):
                problem = f"has lost its baseline: the night {source} is gone. Restore that folder."
            else:
                part = run.earlier.setdefault(source, Earlier(started=earlier.started))
                record = earlier.environment_of(cell)
                part.environments[cell.environment_key] = record.model_copy(
                    update={"budget_checks": [c for c in record.budget_checks if not c.reason]}
                )
                found[name] = _figures_of(cell)
                # A run of 0.2 does not say whether it searched only to find a size for the rest.
                had = cell.measure or [m for m in cell.metrics() if m != "max"] or ["max"]
                if dropped := ", ".join(each for each in had if each not in chosen[name]):
                    problem = f"has a baseline for '{dropped}', which is no longer measured."
            if problem:
                run.gaps.append(
                    Gap(cell=name, reason=f"{name} {problem} {self.advice}", baseline=source)
                )
        return found


def _figures_of(cell: Cell) -> Cell:
    """Without its witnesses, and without text: in a run of 0.2 that may hold the user's words."""
    copy = cell.model_copy(deep=True, update={"reason": "", "command": cell.command and [PRIVATE]})
    copy.trials = [trial for trial in copy.trials if trial.purpose != "witness"]
    for trial in copy.trials:
        trial.message = trial.log = ""
        if trial.autopsy:
            trial.autopsy.lines = []
    for result in (copy.leak, copy.time):
        if result:
            result.reason = ""
    return copy
