"""What was measured in one cell, in plain words, for the terminal and the report alike."""

import re

from maxbatch.results.format import Cell, Environment, Status
from maxbatch.units import show_bytes, show_duration

_FRAMEWORKS = {
    "tensorflow": "TensorFlow",
    "tensorflow-cpu": "TensorFlow",
    "tensorflow-gpu": "TensorFlow",
    "tf-nightly": "TensorFlow",
    "jax": "JAX",
    "torch": "PyTorch",
    "keras": "Keras",
    "keras-nightly": "Keras",
}


def device_label(cell: Cell) -> str:
    return "CPU" if cell.device == "cpu" else cell.device_name


def size_label(cell: Cell) -> str:
    """The one value that stands for a cell."""
    if cell.status in (Status.AT_LIMIT, Status.LIMITED):
        return f"≥ {cell.max}"
    if cell.status is Status.MEASURED:
        return str(cell.max or "")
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
    """A source build goes by its commit or content, not by the version that it reports."""
    builds = {
        name: f"build {re.split(r'[@ /]', source.partition('#sub')[0])[-1][:10]}"
        for name, source in environment.sources().items()
    }
    packages = environment.packages | builds
    idle = {"jax", "torch"} - {environment.framework}
    shown = {name: label for name, label in _FRAMEWORKS.items() if name in packages.keys() - idle}
    parts = [f"{label} {packages[name]}" for name, label in shown.items()]
    return ", ".join(parts) or (f"Python {environment.python}" if environment.python else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def leak_label(cell: Cell) -> str:
    leak = cell.leak
    if leak is None or leak.verdict != "leak":
        return "" if leak is None else "no leak" if leak.verdict == "none" else "leak unclear"
    rate = leak.bytes_per_step or leak.bytes_per_second or 0
    return f"leaks {show_bytes(rate)} a {'second' if cell.command else 'step'}"


def leak_summary(cell: Cell) -> str:
    leak, unit = cell.leak, "second" if cell.command else "step"
    if leak is None or leak.low is None or leak.high is None:
        return f"{leak_label(cell)}: {(leak and leak.reason) or f'too few {unit}s to tell'}"
    runs = [t.samples.at[-1] for t in cell.trials_for("leak") if t.samples and t.size == leak.size]
    memory = "resident" if leak.memory == "resident" else "GPU" if cell.command else "pool"
    text = (
        f"{leak_label(cell)} at {cell.search} {leak.size} ({memory} memory grew by "
        f"{show_bytes(leak.low)} to {show_bytes(leak.high)} a {unit}, in {len(runs)} processes of "
        f"{count(round(min(runs)), unit)} or more)"
    )
    if leak.ran_out_at:
        text += f"; the budget was gone at {unit} {leak.ran_out_at:,}"
    elif leak.exhausted_at:
        text += f"; at that rate the budget is gone near {unit} {leak.exhausted_at:,}"
    return f"{text}. {leak.reason}" if leak.reason else text


def time_label(cell: Cell) -> str:
    if cell.time is None or cell.time.median is None:
        return "" if cell.time is None else "not timed"
    return show_duration(cell.time.median)


def time_summary(cell: Cell) -> str:
    time = cell.time
    if time is None or not (time.median and time.q1 and time.q3):
        return f"not timed: {time.reason if time else ''}".removesuffix(": ")
    text = (
        f"{'a run' if cell.command else 'a step'} at {cell.search} {time.size} takes "
        f"{time_label(cell)} (quartiles {show_duration(time.q1)} to {show_duration(time.q3)}, in "
        f"{time.processes} processes)"
    )
    batch = time.size if cell.search == "batch" else cell.params.get("batch")
    if batch and not cell.command:  # a command runs an unknown number of steps
        text += f", {float(f'{batch / time.median:.3g}'):,.10g} samples a second"
    return text


def summaries(cell: Cell) -> list[str]:
    """A line for each thing that was measured."""
    lines = [cell_summary(cell)] if cell.max is not None or not cell.status.has_result else []
    lines += [leak_summary(cell)] if cell.leak else []
    return lines + ([time_summary(cell)] if cell.time else []) or [cell.status]


def labels(cell: Cell) -> dict[str, str]:
    """The short answer for each metric that has one."""
    if not cell.status.has_result:
        return {"max": size_label(cell)}
    found = {"max": size_label(cell), "leak": leak_label(cell), "time": time_label(cell)}
    return {metric: label for metric, label in found.items() if label}


def figure(metric: str, value: float | None) -> str:
    """A point of a trend."""
    if value is None:
        return "no result"
    return {"leak": show_bytes, "time": show_duration}.get(metric, "{:.0f}".format)(value)
