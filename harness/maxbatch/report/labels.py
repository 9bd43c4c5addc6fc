"""A cell, its memory and an environment in plain words, for the terminal and the report alike."""

import re

from maxbatch.frameworks import FRAMEWORKS
from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Metric
from maxbatch.results.format import Cell, Environment, MeterName, Outcome, Trial


def device_label(cell: Cell) -> str:
    return "CPU" if cell.device == "cpu" else cell.device_name


def budget_kind(meter: MeterName) -> str:
    return "the framework's pool" if meter == "allocator" else "the process's memory"


def stack(environment: Environment) -> str:
    """A source build goes by its commit or content, not by the version that it reports."""
    builds = {
        name: f"build {re.split(r'[@ /]', source.partition('#sub')[0])[-1][:10]}"
        for name, source in environment.sources().items()
    }
    packages = environment.packages | builds
    used = [f for f in FRAMEWORKS.values() if f.name == environment.framework or not f.brings_cuda]
    parts = [f"{each.label} {version}" for each in used if (version := each.version_in(packages))]
    is_legacy = str(environment.variables.get("TF_USE_LEGACY_KERAS")) in ("1", "true", "True")
    keras = ("tf-keras", "tf-keras-nightly") if is_legacy else ("keras", "keras-nightly")
    parts += [f"Keras {packages[name]}" for name in keras if name in packages]
    return ", ".join(parts) or (f"Python {environment.python}" if environment.python else "")


def answered(cell: Cell) -> list[Metric]:
    """The metrics that have something to say of it. The largest size says why none has."""
    found = [each for name, each in METRICS.items() if getattr(cell, name) is not None]
    found = [each for each in found if each.name != "need" or each.name in cell.measure]
    found.sort(key=lambda each: each.name != "max")
    return found if found and cell.status.has_result else [METRICS["max"]]


def summaries(cell: Cell) -> list[str]:
    return [metric.sentence(cell) for metric in answered(cell)]


def short_answers(cell: Cell) -> dict[str, str]:
    return {metric.name: metric.label(cell) for metric in answered(cell)}


def last_failure(cell: Cell) -> Trial | None:
    """The trial that shows why the cell goes no higher."""
    above = [t for t in cell.trials if t.outcome is not Outcome.FIT and t.size > (cell.max or 0)]
    # A profile that failed only steers a search, unless it is what ended it.
    above = [t for t in above if t.purpose != "profile"] or above[::-1]
    return min(above, key=lambda trial: trial.size, default=None)
