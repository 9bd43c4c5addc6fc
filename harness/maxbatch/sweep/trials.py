"""Runs one trial of a cell and saves it."""

import os
from pathlib import Path

from maxbatch.errors import UserError
from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Cell, Purpose, Trial
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.stale import import_name
from maxbatch.trial.baton import Baton
from maxbatch.trial.outcome import Budget


class OutsidePoolError(Exception):
    """The allocator's cap does not bound this model. The message says why."""


def run_trial(
    lab: Lab,
    spec: CellSpec,
    cell: Cell,
    size: int,
    purpose: Purpose,
    partner: Cell | None = None,
    baton: Baton | None = None,
) -> Trial:
    budget = Budget(cell.device, cell.meter, cell.budget_bytes)
    # A repeat is worth something only if it is not a replay, so each has another seed.
    seed = 0 if purpose == "search" else 1 + len(cell.trials_for(purpose, partner))
    result = lab.runners[cell.environment].model(spec.model, budget, size, purpose, seed, baton)
    imports = _check_files(lab, spec, cell, result.imports)
    if result.outside_pool and purpose == "search" and not lab.matrix.meter:
        raise OutsidePoolError(result.outside_pool)
    result.trial.partner = partner.measurement if partner else None
    with lab.editing():
        cell.trials.append(result.trial)
        cell.imports |= imports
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
