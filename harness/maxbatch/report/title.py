"""An issue's title: what behaves how, by how much and since when, and only as far as was shown."""

import re

from maxbatch.frameworks import family
from maxbatch.profile.growth import LAYERS_OUTPUTS, MOVED_PEAK
from maxbatch.report import culprits, growth_text, labels
from maxbatch.report.findings import ComparisonView
from maxbatch.report.trackers import TRACKERS
from maxbatch.results.format import Cell, Change, Culprit, Growth, Part, is_withheld

MOST_CHARACTERS = 256  # GitHub's limit
# The share of a rise for which one cause, or the part per sample, must answer to be named.
MOST_OF_IT = 0.75
# The peak comes before the last few layers have run.
NEARLY_ALL = 0.95


def title(finding: ComparisonView, causes: list[Change], culprit: Culprit | None) -> str:
    """`causes` are the changes known to have done it, by the `culprit` if there was a bisection."""
    text = f"{_behaviour(finding)} {_versions(finding, causes, culprit)}"
    return text if len(text) <= MOST_CHARACTERS else f"{text[: MOST_CHARACTERS - 3]}..."


def search_words(finding: ComparisonView) -> str:
    """Few, since an issue must have them all."""
    symptom = "slower" if finding.comparison.metric == "time" else "memory"
    symptom += " leak" * _leaks(finding)
    top, (kind, method) = _main_growth(finding), _call(finding.new.cell)
    if top and top.kind:
        return f"{symptom} {top.kind.replace('_', ' ')}"
    if method == "__call__":
        return f"{symptom} {kind.lower()} call"
    return f"{symptom} {method or ('layer outputs' if top else 'regression')}"


def _leaks(finding: ComparisonView) -> bool:
    """Garbage and a cache that levels off are regressions of that metric too."""
    return finding.comparison.metric == "leak" and bool(finding.metric.number(finding.new.cell))


def _call(cell: Cell) -> tuple[str, str]:
    """The class and the method of Keras that its steps go through, if that was seen."""
    step = str(cell.settings.get("step", ""))
    kind, _, method = ("" if is_withheld(step) else step).partition(".")
    return kind, method


def _subject(cell: Cell) -> str:
    kind, method = _call(cell)
    if method and method != "__call__":
        return f"Model.{method}()"
    made = {part.role for part in cell.use.in_step} if cell.use else set()
    if made & {"gradients", "optimizer"}:
        return "A training step"
    if method:
        return f"Calling a {'Keras' if kind == 'Model' else kind} model"
    return "A run" if cell.command else "A step"


def _times(factor: float, noun: str) -> str:
    if factor < 1.95:
        return f"{factor - 1:.0%} more {noun}"
    return f"{round(factor, 1) if factor < 10 else int(factor):g}x the {noun}"


def _behaviour(finding: ComparisonView) -> str:
    comparison, subject = finding.comparison, _subject(finding.new.cell)
    was, now = finding.value(finding.old), finding.value(finding.new)
    if comparison.metric == "leak" and not _leaks(finding):
        return f"{subject} piles up {now}"
    if comparison.metric == "leak":
        has_leaked = finding.metric.number(finding.old.cell)
        return f"{subject} leaks {now}{f', up from {was},' if has_leaked else ''}"
    if comparison.metric == "time":
        return f"{subject} takes {_times(1 + (comparison.change or 0), 'time')}"
    if not (amount := _amount(finding)):
        fall = f"the {finding.what} fell from {was} to {now}"
        return f"{subject} runs out of memory sooner: {fall}"
    cause = _cause(subject, top, finding.new.cell) if (top := _main_growth(finding)) else ""
    return f"{cause}: {amount}" if cause else f"{subject} takes {amount}"


def _amount(finding: ComparisonView) -> str:
    """Empty where the need does not account for the finding."""
    comparison, cell = finding.comparison, finding.new.cell
    old, new, size = finding.old.cell.need, cell.need, comparison.need_size
    change = comparison.need_change or 0
    if not (old and new and size) or change < 0.005:
        return ""
    # Where far more was lost than the need predicts, the title gives the loss.
    edges = old.edge(cell.budget_bytes), new.edge(cell.budget_bytes)
    if comparison.witness and edges[0] - edges[1] < abs(comparison.change or 0) * edges[0] / 2:
        return ""
    is_linear = cell.search == "batch" and old.power == new.power == 1 and old.bytes_per_sample > 0
    growing = (new.bytes_per_sample - old.bytes_per_sample) * size
    if (
        is_linear
        and 0 < MOST_OF_IT * growing <= new.at(size) - old.at(size) <= growing / MOST_OF_IT
    ):
        return _times(new.bytes_per_sample / old.bytes_per_sample, "memory per sample")
    return _times(1 + change, f"memory at {cell.search} {size}")


def _main_growth(finding: ComparisonView) -> Growth | None:
    comparison, cells = finding.comparison, (finding.old.cell, finding.new.cell)
    top = growth_text.leading(comparison) if (comparison.need_change or 0) > 0 else None
    if not top or top.name == MOVED_PEAK:
        return None
    return top if growth_text.share(top, comparison, *cells) >= MOST_OF_IT else None


def _outputs(parts: list[Part]) -> int:
    return sum(part.tensors for part in parts if part.role == "activations")


def _cause(subject: str, top: Growth, cell: Cell) -> str:
    """A layer goes by its class, since its name means nothing upstream."""
    is_held = (top.how, top.role) == ("held_longer", "activations") and top.layers > 2
    # With no gradients to keep them for, it is the model that holds them, whatever their kind.
    if top.name == LAYERS_OUTPUTS or (is_held and subject.startswith("Calling")):
        use = cell.use
        is_all = use and _outputs(use.at_peak) >= NEARLY_ALL * _outputs(use.in_step) > 0
        held = "every layer's output" if is_all else "layers' outputs longer"
        return f"{subject} keeps {held}"
    if top.kind in ("", "model"):
        return ""
    what = {"activations": "activation", "gradients": "gradient", "weights": "weight"}
    noun = what.get(top.role, f"{top.role} tensor")
    if top.how == "new" and top.more_tensors == max(top.layers, 1):
        kept = f"an extra {noun}"
    else:
        kept = {"new": "extra {}s", "larger": "larger {}s", "held_longer": "{}s longer"}[top.how]
        kept = kept.format(noun)
    camel = re.sub(r"(?<=\d)d$", "D", top.kind.title().replace("_", ""))
    owner = f"The {top.kind}" if top.kind in ("optimizer", "loss") else camel
    where = f" in {subject}" if subject.startswith("Model.") else ""
    return f"{owner} keeps {kept}{where}"


def _versions(finding: ComparisonView, causes: list[Change], culprit: Culprit | None) -> str:
    old, new = finding.old, finding.new
    if not finding.is_one_model:
        return f"with {new.cell.model}, against {old.cell.model}"
    # The amount may be that of a whole upgrade, of which a culprit with a share is only a part.
    if not causes or (culprit and culprit.share):
        was, now = labels.stack(old.environment), labels.stack(new.environment)
        return f"from {was} to {now}" if was != now else f"on {now}"
    if not all(each.kind in ("package", "code") and each.before and each.after for each in causes):
        return f"with {culprits.listed(causes)}"
    first = " and ".join(_release(each.name, each.before) for each in causes)
    last = " and ".join(_release(each.name, each.after) for each in causes)
    if not culprit or culprit.skipped:
        return f"from {first} to {last}"
    return "since " + re.sub(r"( [1-9]\d*)\.0\.0(?= |$)", r"\1", last)


def _release(name: str, version: str | None) -> str:
    tracker = TRACKERS.get(family(name)[0])
    return f"{tracker.label if tracker else name} {version}"
