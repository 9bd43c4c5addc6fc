"""Decides which stored trials still hold."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from maxbatch import paths
from maxbatch.matrix.specs import CellSpec, ModelSpec
from maxbatch.results.digest import digest, file_digest, guard_secrets, private_digest
from maxbatch.results.format import Cell, Outcome, Status
from maxbatch.results.scrub import looks_secret
from maxbatch.sweep.lab import Lab
from maxbatch.trial.command import named_files
from maxbatch.trial.outcome import Budget
from maxbatch.trial.runner import STEPS

Digester = Callable[[Path], str | None]


def digester() -> Digester:
    """Reads each file once, however many cells use it."""

    @functools.cache
    def current(path: Path) -> str | None:
        try:
            return file_digest(path)
        except OSError:
            return None

    return current


def model_hash(model: ModelSpec, folder: Path, current: Digester) -> str:
    if model.file:
        return current(model.file) or ""
    command = model.command or ()
    words = private_digest(command) if any(map(looks_secret, command)) else command
    return digest(words, [current(file) for file in named_files(model, folder)])


def conditions(lab: Lab, spec: CellSpec, budget: Budget, current: Digester) -> str:
    """Everything that could change a trial's outcome, but for the files that it imports."""
    model = spec.model
    # The same file in another folder imports other files.
    own = model.file and model.file.parent != paths.MODELS
    place = import_name(model.file, lab.matrix.folder) if model.file and own else None
    return digest(
        place,
        lab.run.environments[spec.environment.name].conditions,
        model_hash(model, lab.matrix.folder, current),
        guard_secrets(model.params),
        [model.search, model.step, STEPS],
        [budget.device, budget.meter, budget.size, lab.device.threads],
    )


def import_name(path: Path, folder: Path) -> str:
    """A name that finds the file again and does not say whose it is."""
    home = Path("~").expanduser()
    if path.is_relative_to(home) and not folder.resolve().is_relative_to(home):
        return f"~/{path.relative_to(home)}"
    return os.path.relpath(path.resolve(), folder.resolve())


def drop_stale(lab: Lab) -> None:
    """Call while editing. Whatever is dropped is first kept in a copy of the run."""
    specs = {spec.id: spec for spec in lab.matrix.cells}
    current = digester()
    before = sum(len(cell.trials) for cell in lab.run.cells)
    kept = [c for c in lab.run.cells if c.id in specs and still_holds(lab, c, specs[c.id], current)]
    earlier = [cell for _, cell in lab.run.earlier_selves().values()]
    partners = {None, *(cell.measurement for cell in (*kept, *earlier))}
    for cell in kept:
        _drop_stale_trials(cell, specs[cell.id].model, partners)
    lab.run.cells = kept
    if dropped := before - sum(len(cell.trials) for cell in kept):
        copy = lab.store.set_aside()
        lab.progress.say(f"{dropped} stored trials no longer hold. {copy} keeps them.")


def _drop_stale_trials(cell: Cell, model: ModelSpec, partners: set[str | None]) -> None:
    kept = []
    for trial in cell.trials:
        more_time = trial.outcome is Outcome.TIMEOUT and model.timeout > cell.timeout
        other_window = trial.purpose == "leak" and model.duration != cell.duration
        if more_time or other_window:
            cell.status = Status.UNFINISHED
        elif trial.partner in partners:
            kept.append(trial)
    cell.trials, cell.timeout, cell.duration = kept, model.timeout, model.duration


def still_holds(lab: Lab, cell: Cell, spec: CellSpec, current: Digester) -> bool:
    if cell.environment not in lab.run.environments:
        return False
    budget = lab.budget(spec.model, lab.meter or cell.meter)
    folder = lab.matrix.folder
    return cell.conditions == conditions(lab, spec, budget, current) and all(
        current(folder / Path(name).expanduser()) == content
        for name, content in cell.imports.items()
    )
