"""Comparisons in plain sentences, for the terminal and the report alike."""

from dataclasses import dataclass

from maxbatch.compare.size import WITNESS_RUNS, change_range
from maxbatch.compare.time import stats, timed
from maxbatch.report import words
from maxbatch.results.format import Cell, Comparison, Run, Verdict
from maxbatch.units import show_bytes, show_change, show_duration

_CHANGES = (Verdict.REGRESSION, Verdict.IMPROVEMENT)
# A range wider than this says more than the single figure does.
_WIDE_RANGE = 0.1


def change_label(comparison: Comparison, before: Cell, after: Cell) -> str:
    """The change with its doubt, or nothing where a figure would mislead."""
    if comparison.change is None:
        return ""
    change = show_change(comparison.change)
    if comparison.metric == "time":
        return change
    span = change_range(before, after)
    if comparison.verdict in _CHANGES:
        if span is None:
            return change if after.max == 0 else f"{change} or more"
        if span[1] - span[0] > _WIDE_RANGE:
            return f"{change} (between {show_change(span[0])} and {show_change(span[1])})"
    return change if span else ""


def _where(run: Run, cell: Cell, other: Cell) -> str:
    if cell.environment == other.environment:
        return f"with {cell.model}"
    mine, theirs = (words.stack(run.environments[c.environment]) for c in (cell, other))
    return f"in {cell.environment}" + (f" ({mine})" if mine != theirs else "")


def _value(cell: Cell, other: Cell, metric: str) -> str:
    if metric == "leak":
        return words.leak_label(cell).removeprefix("leaks ").replace("no leak", "nothing")
    if metric == "time":  # of this pair's own rounds, when the machine was the same for both
        seconds = [each for trial in timed(cell, other) for each in trial.step_seconds]
        return show_duration(stats(seconds).median)
    return f"{'at least ' if cell.first_oom is None else ''}{cell.max or 'none'}"


def sentence(run: Run, comparison: Comparison, before: Cell, after: Cell) -> str:
    """A regression or an improvement."""
    metric = comparison.metric
    what = {"max": f"largest {after.search}", "leak": "leak", "time": "step time"}[metric]
    subject = f"of {after.model}" if before.model == after.model else f"in {after.environment}"
    verb = "fell" if (comparison.verdict is Verdict.REGRESSION) == (metric == "max") else "rose"
    first, second = (
        f"{_value(cell, other, metric)} {_where(run, cell, other)}"
        for cell, other in ((before, after), (after, before))
    )
    change = change_label(comparison, before, after)
    budget = f"under {show_bytes(after.budget_bytes)} " if metric == "max" else ""
    device = f"{'a' if after.device == 'cpu' else 'the'} {words.device_label(after)}"
    return (
        f"The {what} {subject} {verb} from {first} to {second}"
        f"{f', a change of {change}' if change else ''}, {budget}on {device}."
    )


def evidence(comparison: Comparison, before: Cell, after: Cell) -> str:
    """What a change rests on, or why there is no verdict."""
    if comparison.verdict not in _CHANGES:
        return comparison.reason
    if comparison.metric == "time":
        return f"It held over {len(timed(after, before))} new processes a side, taking turns."
    if comparison.metric == "leak":
        return "Every process on each side agreed."
    better, worse = (before, after) if comparison.verdict is Verdict.REGRESSION else (after, before)
    return (
        f"Witness: {comparison.witness} fitted {WITNESS_RUNS} times out of {WITNESS_RUNS} in "
        f"{better.id}, and ran out of memory {WITNESS_RUNS} times out of {WITNESS_RUNS} in "
        f"{worse.id}."
    )


@dataclass(frozen=True)
class Told:
    """One comparison, with all that is said of it."""

    comparison: Comparison
    after: Cell
    against: str
    change: str
    evidence: str
    sentence: str  # empty unless it is a regression or an improvement


def tell(run: Run) -> list[Told]:
    cells = {cell.id: cell for cell in run.cells}
    told = []
    for comparison in run.comparisons:
        before, after = cells[comparison.before.cell], cells[comparison.after.cell]
        told.append(
            Told(
                comparison,
                after,
                against=before.environment if before.model == after.model else before.model,
                change=change_label(comparison, before, after),
                evidence=evidence(comparison, before, after),
                sentence=sentence(run, comparison, before, after)
                if comparison.verdict in _CHANGES
                else "",
            )
        )
    return told


def changes(told: list[Told]) -> list[Told]:
    """Regressions and then improvements, the largest first. A leak counts as the largest."""
    return sorted(
        (each for each in told if each.sentence),
        key=lambda each: (
            each.comparison.verdict is not Verdict.REGRESSION,
            -abs(each.comparison.change or 1),
        ),
    )


def headline(run: Run, told: list[Told]) -> str:
    if found := changes(told):
        return found[0].sentence
    where = f"on the {run.machine.gpu.name}" if run.machine.gpu else "on a CPU"
    for cell in run.cells:
        if cell.leak and cell.leak.verdict == "leak":
            return f"{cell.id} {words.leak_summary(cell)}, {where}."
    for cell in run.cells:
        if len(run.cells) == 1 or cell.max == 0:
            summary = words.summaries(cell)[0].splitlines()[0].removesuffix(".")
            return f"{summary[0].upper()}{summary[1:]} ({cell.id}, {where})."
    unchanged = sum(each.comparison.verdict is Verdict.UNCHANGED for each in told)
    if not told:
        measured = sum(cell.status.has_result for cell in run.cells)
        return (
            f"{measured} of {words.count(len(run.cells), 'cell')} measured {where}, none compared."
        )
    if not unchanged:
        return f"No verdict: none of {words.count(len(told), 'comparison')} {where} was decided."
    rest = f"; {len(told) - unchanged} more could not be decided" if len(told) > unchanged else ""
    return (
        f"No change of {run.threshold * 100:g}% or more was shown in "
        f"{words.count(unchanged, 'comparison')} {where}{rest}."
    )
