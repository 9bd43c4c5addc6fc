"""Runs one trial of a cell and saves it."""

import os
from dataclasses import replace
from pathlib import Path

from maxbatch.errors import UserError
from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Cell, Trial
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.slots import Pending
from maxbatch.sweep.stale import import_name
from maxbatch.trial.attempt import Attempt
from maxbatch.trial.outcome import Budget


class OutsidePoolError(Exception):
    """The allocator's cap does not bound this model. The message says why."""


def start_trial(
    lab: Lab, spec: CellSpec, cell: Cell, attempt: Attempt, partner: Cell | None = None
) -> Pending[Trial]:
    """Runs it when the machine has room."""
    return lab.slots.start(
        lambda on_idle: run_trial(lab, spec, cell, replace(attempt, on_idle=on_idle), partner)
    )


def run_trial(
    lab: Lab, spec: CellSpec, cell: Cell, attempt: Attempt, partner: Cell | None = None
) -> Trial:
    budget = Budget(cell.device, cell.meter, cell.budget_bytes)
    result = lab.runners[spec.environment.name].model(spec.model, budget, attempt)
    imports = _check_files(lab, spec, cell, result.imports)
    if result.outside_pool and attempt.purpose == "search" and not lab.matrix.meter:
        raise OutsidePoolError(result.outside_pool)
    result.trial.partner = partner.measurement if partner else None
    with lab.editing():
        cell.trials.append(result.trial)
        cell.imports |= imports
        cell.settings |= result.settings
        cell.libraries = sorted({*cell.libraries, *map(lab.store.scrubber.text, result.libraries)})
        cell.outside_pool = cell.outside_pool or result.outside_pool
    return result.trial


def _check_files(lab: Lab, spec: CellSpec, cell: Cell, loaded: dict[Path, str]) -> dict[str, str]:
    """Name the files that a trial loaded. One cell's trials must all have loaded the same."""
    model = Path(os.path.normpath(spec.model.file or ""))
    imports = {}
    for path, content in loaded.items():
        name = import_name(path, lab.matrix.folder)
        if content != (cell.model_hash if path == model else cell.imports.get(name, content)):
            raise UserError(f"{path} changed during the sweep. Run the same command again.")
        if path != model:
            imports[name] = content
    return imports
