"""A recovery in order: the target, one trial of each remedy, a search of those that help."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.endpoints import endpoint, endpoint_pair, only_one, run_folders, stored_run
from maxbatch.culprit.task import open_task
from maxbatch.engine import Progress
from maxbatch.engine.forecast import RECOVERY_TRIALS
from maxbatch.engine.start import RunOptions
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.remedy.trials import RemedyTrials
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Change, Recovery, Run, Verdict
from maxbatch.results.store import load


@dataclass(frozen=True)
class Wish:
    """The options of `maxbatch recover`."""

    model: str
    environment: str
    target: int | None = None


def run_recovery(matrix: Matrix, wish: Wish, options: RunOptions, progress: Progress) -> Path:
    """Returns the run's folder. The report is written however the recovery ends."""
    model = only_one("model", wish.model, matrix.models)
    baseline, blamed = _baseline(matrix, model.name, wish.environment)
    if baseline:
        ends = endpoint_pair(matrix, baseline, wish.environment)
    else:
        ends = [endpoint(matrix, wish.environment)]
    if not (target := wish.target or (None if baseline else model.require)) and not baseline:
        raise UserError(f"{ends[0].name} has no other baseline to take a size from. Give --target.")
    model = replace(model, measure=("max",), require=None)
    # Another target is the same task, and reuses the trials.
    name = f"recover {private_digest(replace(wish, target=None))}"
    options = replace(options, task=name, earlier=run_folders(matrix, wish.environment))
    with (
        open_task(matrix, model, ends, options, progress) as task,
        task.part("No remedy could be tried."),
    ):
        task.comparer.run.baseline = ends[-1].name
        recover(task.comparer, task.candidates, ends, target, blamed)
    return task.publisher.folder


def blamed_in(run: Run) -> list[Change]:
    return [c for each in run.culprits if each.direction == "regression" for c in each.changes]


def _baseline(matrix: Matrix, model: str, typed: str) -> tuple[str | None, list[Change]]:
    """What the environment was compared with, as an end, and what a bisection blamed."""
    if not (stored := stored_run(matrix, typed)):
        name = only_one("environment", typed, matrix.environments).name
        pairs = [cell.environment.name for cell in matrix.cells if cell.model.name == model]
        return matrix.baseline if matrix.baseline in set(pairs) - {name} else None, []
    run, (path, name) = load(stored[0]), stored
    blamed, cells = blamed_in(run), run.by_side()
    for each in (each for each in run.gating() if each.before.run != run.id):
        before, after = (cells[side.run, side.cell] for side in (each.before, each.after))
        if (after.model, after.environment_key) == (model, name):
            return f"{path}:{before.environment_key}@{each.before.run}", blamed
    has_baseline = run.baseline in run.environments.keys() - {name}
    return f"{path}:{run.baseline}" if has_baseline else None, blamed


def _measure(
    comparer: EnvironmentComparer, ends: Sequence[EnvironmentSpec], target: int | None
) -> ComparedPair | None:
    """Their comparison, if there are two. With a target, the baseline need not be there."""
    comparer.pool.install_all(ends)
    if target and comparer.pool.records[ends[0].name].problem:
        ends = ends[-1:]
    comparer.install_ends(*ends)
    pair = comparer.compare(ends[0], ends[1]) if len(ends) == 2 else None
    comparer.measure([ends[-1]])
    for cell in map(comparer.cell, ends[-1:] if target else ends):
        if cell.max is None:
            raise UnavailableError(f"{cell.id} has no largest {cell.search}. {cell.reason}")
    return pair


def recover(
    comparer: EnvironmentComparer,
    candidates: Candidates,
    ends: Sequence[EnvironmentSpec],
    target: int | None,
    blamed: Sequence[Change],
) -> None:
    pair, start, model = _measure(comparer, ends, target), ends[-1], comparer.model
    size = math.ceil((target or comparer.cell(ends[0]).max or 1) / model.step) * model.step
    comparer.expect(RECOVERY_TRIALS)
    comparer.run.recovery = Recovery(cell=comparer.cell(start).id, target=size)
    # A size that is required is run, wherever a bracket ends.
    comparer.model = replace(model, require=size, limit=max(model.limit, size))
    comparer.measure([start])
    if comparer.cell(start).misses_requirement:
        loss = pair if pair and pair.verdict is Verdict.REGRESSION else None
        RemedyTrials(comparer, candidates, start, size).run(loss, blamed)
    comparer.run.comparisons = [pair.comparison] if pair else []
