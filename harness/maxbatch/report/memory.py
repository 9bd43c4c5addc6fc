"""Where a cell's memory went, and which part of it grew."""

from maxbatch.metrics.size.growth import memory_parts
from maxbatch.results.format import Cell, Outcome, Trial
from maxbatch.units import show_bytes

# A part counts as having grown when it gives at least this share of the whole rise.
_SHARE = 0.25


def last_failure(cell: Cell) -> Trial | None:
    """The trial that shows why the cell goes no higher."""
    above = [t for t in cell.trials if t.outcome is not Outcome.FIT and t.size > (cell.max or 0)]
    return min(above, key=lambda trial: trial.size, default=None)


def parts_label(cell: Cell) -> str:
    found = memory_parts(cell)
    return (
        f"about {show_bytes(found[0])} fixed and {show_bytes(found[1])} a sample" if found else ""
    )


def what_grew(better: Cell, worse: Cell) -> str:
    old, new = memory_parts(better), memory_parts(worse)
    if not (old and new and worse.first_oom):
        return ""
    rises = {
        "the fixed part": (new[0] - old[0], old[0], new[0]),
        "the part per sample": ((new[1] - old[1]) * worse.first_oom, old[1], new[1]),
    }
    whole = sum(rise for rise, _, _ in rises.values())
    if whole < 0.02 * worse.budget_bytes:
        return "The peaks did not grow, which points to how the blocks lie in the pool."
    grown = [
        f"{name}, from about {show_bytes(was)} to {show_bytes(now)}"
        for name, (rise, was, now) in rises.items()
        if rise >= _SHARE * whole
    ]
    return f"What grew is {', and '.join(grown)}."
