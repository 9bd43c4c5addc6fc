"""The one size at which compared cells are followed for leaks and timed."""

from collections import defaultdict

from maxbatch.matrix.specs import CellSpec
from maxbatch.results.format import Cell, Metric, Status
from maxbatch.sweep.lab import Lab

CLEAR = 0.85


def cells_to_run(lab: Lab, metric: Metric) -> list[tuple[CellSpec, Cell, int]]:
    """The size is the one in `params`, else half the smallest maximum, well clear of any edge.

    An earlier run's size is kept while it is still clear, since a maximum moves a little by itself.
    """
    cells, selves = lab.cells(), lab.run.earlier_selves()
    maxima: dict[str, list[int]] = defaultdict(list)
    earlier = {}
    for cell in cells.values():
        group = lab.matrix.models[cell.model].group
        maxima[group] += [cell.max] if cell.max else []
        if cell.id in selves and (result := getattr(selves[cell.id][1], metric)):
            earlier[group] = result.size
    found = []
    for spec in lab.chosen:
        cell, model = cells[spec.id], spec.model
        if metric not in model.measure or cell.status in (Status.UNAVAILABLE, Status.FAILED):
            continue
        if model.size:
            found.append((spec, cell, model.size))
        elif cell.max:
            least, kept = min(maxima[model.group]), earlier.get(model.group)
            size = kept if kept and kept <= CLEAR * least else least // 2
            found.append((spec, cell, max(size - size % model.step, model.step)))
    return found


def settle_unsearched(cell: Cell, problem: str) -> None:
    """A cell with no search takes its status from its leak or timing trials."""
    if cell.status is Status.UNFINISHED:
        cell.status, cell.reason = Status.FAILED if problem else Status.MEASURED, problem
