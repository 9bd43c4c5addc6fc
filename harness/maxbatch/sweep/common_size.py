"""The one size at which compared cells are followed for leaks and timed."""

from collections import defaultdict

from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Cell, Metric, Status
from maxbatch.sweep.lab import Lab


def cells_to_run(lab: Lab, metric: Metric) -> list[tuple[CellSpec, Cell, int]]:
    """The size is the one in `params`, else half the smallest maximum, well clear of any edge."""
    cells = lab.cells()
    maxima = defaultdict(list)
    for cell in cells.values():
        model = lab.matrix.models[cell.model]
        if cell.max:
            maxima[model.compared_with or model.name].append(cell.max)
    found = []
    for spec in lab.chosen:
        cell, model = cells[spec.id], spec.model
        if metric not in model.measure or cell.status in (Status.UNAVAILABLE, Status.FAILED):
            continue
        if model.size:
            found.append((spec, cell, model.size))
        elif cell.max:
            half = min(maxima[model.compared_with or model.name]) // 2
            found.append((spec, cell, max(half - half % model.step, model.step)))
    return found


def settle_unsearched(cell: Cell, problem: str) -> None:
    """A cell with no search takes its status from its leak or timing trials."""
    if cell.status is Status.UNFINISHED:
        cell.status, cell.reason = Status.FAILED if problem else Status.MEASURED, problem
