"""Gives each chosen cell its record: the stored one where that still holds, else a new one."""

import secrets

from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Cell, Status
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import why_unusable
from maxbatch.sweep.stale import Digester, conditions, digester, drop_stale, model_hash


def plan_cells(lab: Lab) -> None:
    current = digester()
    with lab.editing():
        drop_stale(lab)
        lab.run.comparisons = []
        cells = lab.cells()
        for spec in lab.chosen:
            if spec.id not in cells:
                cells[spec.id] = new_cell(lab, spec, current)
            _reopen(lab, spec, cells[spec.id])
        lab.run.cells = [cells[spec.id] for spec in lab.matrix.cells if spec.id in cells]


def forget_failures(lab: Lab) -> None:
    """A cell in which nothing ran is tried again: its cause, such as missing data, may be gone."""
    chosen = {spec.id for spec in lab.chosen}
    for cell in lab.run.cells:
        if cell.id in chosen and cell.status is Status.FAILED:
            cell.trials, cell.imports = [], {}


def new_cell(lab: Lab, spec: CellSpec, current: Digester) -> Cell:
    model, budget = spec.model, lab.budget(spec.model)
    return Cell(
        id=spec.id,
        environment=spec.environment.name,
        model=model.name,
        command=list(model.command or ()),
        params=lab.store.scrubber.value(model.params),  # as an earlier run has them
        search=model.search,
        step=model.step,
        model_hash=model_hash(model, lab.matrix.folder, current),
        device=budget.device,
        device_name=lab.device.name,
        meter=budget.meter,
        budget_bytes=budget.size,
        imitates=(model.memory and model.memory.card) or "",
        threads=lab.device.threads,
        timeout=model.timeout,
        duration=model.duration,
        outside_pool=lab.outside_pool.get(model.family, ""),
        conditions=conditions(lab, spec, budget, current),
        measurement=secrets.token_hex(6),
    )


def _reopen(lab: Lab, spec: CellSpec, cell: Cell) -> None:
    """The answer is worked out anew from the trials, since the limit or resolution may differ."""
    record = lab.run.environments[cell.environment]
    cell.reason = why_unusable(record, lab.budget(spec.model))
    cell.status = Status.UNAVAILABLE if cell.reason else Status.UNFINISHED
    cell.max = cell.first_oom = cell.exponent = cell.leak = cell.time = None
    cell.require = spec.model.require
