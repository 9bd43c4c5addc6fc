"""What a recovery found, in plain sentences."""

import math

from maxbatch.results.format import Cell, Remedy, Run
from maxbatch.units import count, show_change

NUMBERS = {"same": "the same", "rounding": "may differ in rounding", "changes": "may change"}


def start_of(run: Run) -> Cell:
    """The cell that a recovery set out from."""
    return next(cell for cell in run.cells if run.recovery and cell.id == run.recovery.cell)


def columns(remedy: Remedy) -> list[str]:
    """Its size, the cost of a step, and what becomes of the numbers."""
    gain = f" ({show_change(remedy.change)})" if remedy.change is not None else ""
    step = "not timed" if remedy.step_change is None else f"about {show_change(remedy.step_change)}"
    return [
        f"{remedy.max}{gain}",
        "yes" if remedy.recovers else "no",
        step,
        NUMBERS[remedy.numbers],
    ]


def headings(run: Run) -> list[str]:
    target = run.recovery.target if run.recovery else ""
    return [f"Largest {start_of(run).search}", f"Reaches {target}", "Step time", "Numbers"]


def headline(run: Run) -> str:
    cell, target = start_of(run), run.recovery.target if run.recovery else 0
    goal = f"{cell.search} {target} of {cell.model} in {cell.environment}"
    if not cell.misses_requirement:
        return f"There is nothing to recover: {goal} fits as it is."
    if good := [remedy.name for remedy in run.remedies if remedy.recovers]:
        ways = f"{count(len(good), 'way')} to get {goal}"
        return f"{ways}, which now fits {cell.max or 'none'}: {', '.join(good)}."
    best = "".join(f" The best, {each.name}, fits {each.max}." for each in run.remedies[:1])
    return f"Nothing that was tried reaches {goal}, which fits {cell.max or 'none'}.{best}"


def outcome(run: Run) -> str:
    """The headline of a missed target in short, with one remedy named."""
    cell, target = start_of(run), run.recovery.target if run.recovery else 0
    goal = f"{cell.search} {target} of {cell.model}"
    if not (good := [remedy.name for remedy in run.remedies if remedy.recovers]):
        return f"Nothing that was tried reaches {goal}."
    others = f", and with {count(len(good) - 1, 'other')}" if good[1:] else ""
    return f"{goal[0].upper()}{goal[1:]} fits with the remedy “{good[0]}”{others}."


def accumulation(run: Run) -> str:
    """Empty unless the target was missed."""
    cell, cells = start_of(run), {cell.id: cell for cell in run.cells}
    is_due = run.finished and cell.misses_requirement and cell.search == "batch"
    if not (is_due and run.recovery) or any(remedy.recovers for remedy in run.remedies):
        return ""
    choices = [(cell, ""), *((cells[each.cell], f" with {each.name}") for each in run.remedies)]
    for each, way in choices:
        if (most := _room_for_sums(each)) >= 1:
            steps, size = split(run.recovery.target, most)
            how = f" In Keras, give the optimizer gradient_accumulation_steps={steps}."
            has_it = run.environment_of(each).packages.get("keras", "").startswith("3.")
            return (
                f"Accumulate the gradients of {steps} batches of {size}{way}, which makes "
                f"{steps * size}.{how * (has_it and 'tf-keras' not in way)} This was worked out "
                f"and not run, and batch norm would see {size}."
            )
    return "Gradient accumulation cannot help, since no batch fits beside the summed gradients."


def _room_for_sums(cell: Cell) -> int:
    """The largest batch that leaves room for one more copy of the weights, if those are known."""
    if not (cell.max and cell.use and cell.need):
        return cell.max or 0
    weights = sum(part.fixed_bytes for part in cell.use.at_peak if part.role == "weights")
    return cell.max - math.ceil(weights / cell.need.bytes_per_sample)


def split(target: int, most: int) -> tuple[int, int]:
    """Steps and their size. They make the target exactly, if that takes under twice as many."""
    least = math.ceil(target / most)
    steps = next((each for each in range(least, 2 * least) if not target % each), least)
    return steps, math.ceil(target / steps)
