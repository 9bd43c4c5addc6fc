"""Results in plain sentences, for the terminal and the report alike."""

from maxbatch.compare.size import WITNESS_RUNS, change_range
from maxbatch.results.format import Cell, Comparison, Environment, Run, Status, Verdict
from maxbatch.units import show_bytes, show_change

_FRAMEWORKS = {
    "tensorflow": "TensorFlow",
    "tensorflow-cpu": "TensorFlow",
    "tensorflow-gpu": "TensorFlow",
    "tf-nightly": "TensorFlow",
    "keras": "Keras",
    "keras-nightly": "Keras",
}
# A range wider than this says more than the single figure does.
_WIDE_RANGE = 0.1


def device_label(cell: Cell) -> str:
    return "CPU" if cell.device == "cpu" else cell.device_name


def size_label(cell: Cell) -> str:
    """The one value that stands for a cell."""
    if cell.status in (Status.AT_LIMIT, Status.LIMITED):
        return f"≥ {cell.max}"
    if cell.status is Status.MEASURED:
        return str(cell.max)
    return cell.status.replace("_", " ")


def cell_summary(cell: Cell) -> str:
    match cell.status:
        case Status.MEASURED:
            return f"{cell.search} {cell.max} fits, {cell.first_oom} runs out of memory"
        case Status.NOTHING_FITS:
            return (
                f"nothing fits: {cell.search} {cell.first_oom} runs out of memory{_refusal(cell)}"
            )
        case Status.AT_LIMIT:
            return f"{cell.search} {cell.max} fits, and that is the limit"
        case Status.LIMITED:
            return f"limited: {cell.search} {cell.max} fits. {cell.reason}"
    return f"{cell.status}: {cell.reason}".removesuffix(": ")


def _refusal(cell: Cell) -> str:
    trials = [trial for trial in cell.trials if trial.size == cell.first_oom]
    refused = next((trial.refused for trial in trials if trial.refused), None)
    if not refused or not refused.bytes:
        return ""
    what = f"a tensor of shape {refused.shape}" if refused.shape is not None else "one block"
    times = refused.bytes / cell.budget_bytes
    share = f"{round(times, 1):,g} times" if times > 1 else f"{times:.0%} of"
    return f" on {what}, {show_bytes(refused.bytes)}, {share} the budget"


def stack(environment: Environment) -> str:
    packages = environment.packages
    parts = [f"{label} {packages[name]}" for name, label in _FRAMEWORKS.items() if name in packages]
    return ", ".join(parts) or (f"Python {environment.python}" if environment.python else "")


def change_label(comparison: Comparison, before: Cell, after: Cell) -> str:
    """The change with its doubt, or nothing where a figure would mislead."""
    if comparison.change is None:
        return ""
    change = show_change(comparison.change)
    span = change_range(before, after)
    if comparison.verdict in (Verdict.REGRESSION, Verdict.IMPROVEMENT):
        if span is None:
            return change if after.max == 0 else f"{change} or more"
        if span[1] - span[0] > _WIDE_RANGE:
            return f"{change} (between {show_change(span[0])} and {show_change(span[1])})"
    return change if span else ""


def _side(run: Run, cell: Cell, other: Cell) -> str:
    size = f"{'at least ' if cell.first_oom is None else ''}{cell.max or 'none'}"
    if cell.environment == other.environment:
        return f"{size} with {cell.model}"
    mine, theirs = (stack(run.environments[c.environment]) for c in (cell, other))
    return f"{size} in {cell.environment}" + (f" ({mine})" if mine != theirs else "")


def finding(run: Run, comparison: Comparison, before: Cell, after: Cell) -> str:
    """A regression or an improvement, in one sentence."""
    subject = f"of {after.model}" if before.model == after.model else f"in {after.environment}"
    verb = "fell" if comparison.verdict is Verdict.REGRESSION else "rose"
    change = change_label(comparison, before, after)
    device = f"{'a' if after.device == 'cpu' else 'the'} {device_label(after)}"
    return (
        f"The largest {after.search} {subject} {verb} from {_side(run, before, after)} to "
        f"{_side(run, after, before)}{f', a change of {change}' if change else ''}, "
        f"under {show_bytes(after.budget_bytes)} on {device}."
    )


def findings(run: Run) -> list[tuple[Comparison, str]]:
    """Regressions and then improvements, the largest first."""
    cells = {cell.id: cell for cell in run.cells}
    changes = [c for c in run.comparisons if c.verdict in (Verdict.REGRESSION, Verdict.IMPROVEMENT)]
    changes.sort(key=lambda c: (c.verdict is not Verdict.REGRESSION, -abs(c.change or 0)))
    return [(c, finding(run, c, cells[c.before.cell], cells[c.after.cell])) for c in changes]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def headline(run: Run) -> str:
    if found := findings(run):
        return found[0][1]
    where = f"on the {run.machine.gpu.name}" if run.machine.gpu else "on a CPU"
    if len(run.cells) == 1:
        return f"{run.cells[0].id}, {where}: {cell_summary(run.cells[0]).splitlines()[0]}"
    total = len(run.comparisons)
    unchanged = sum(c.verdict is Verdict.UNCHANGED for c in run.comparisons)
    if not total:
        measured = sum(cell.status.has_result for cell in run.cells)
        return (
            f"Nothing was compared: {measured} of {count(len(run.cells), 'cell')} measured {where}."
        )
    if not unchanged:
        return f"No verdict: none of {count(total, 'comparison')} {where} could be decided."
    sentence = (
        f"No change of {run.threshold * 100:g}% or more in {count(unchanged, 'comparison')} {where}"
    )
    return sentence + (
        f"; {total - unchanged} more could not be decided." if total > unchanged else "."
    )


def witness(comparison: Comparison) -> str:
    sides = [comparison.before.cell, comparison.after.cell]
    better, worse = sides if comparison.verdict is Verdict.REGRESSION else reversed(sides)
    return (
        f"Witness: {comparison.witness} fitted {WITNESS_RUNS} times out of {WITNESS_RUNS} in "
        f"{better}, and ran out of memory {WITNESS_RUNS} times out of {WITNESS_RUNS} in {worse}."
    )
