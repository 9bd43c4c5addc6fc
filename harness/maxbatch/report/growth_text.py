"""Why the need changed, in words."""

from maxbatch.profile.growth import LAYERS_OUTPUTS, MOVED_PEAK
from maxbatch.results.format import Cell, Comparison, Growth
from maxbatch.units import show_bytes, show_change

# For a rise, and for a fall.
_HOW = {
    "new": ("more {}", "fewer {}"),
    "larger": ("larger {}", "smaller {}"),
    "held_longer": ("{} held longer", "{} freed sooner"),
}
_NOUNS = {
    "optimizer": "optimizer tensors",
    "workspace": "workspace tensors",
    "data": "data tensors",
}
_NO_LAYERS = ("optimizer", "loss")
# A part of the need counts as having grown when it gives at least this share of the whole rise.
_LEAST_SHARE = 0.25


def what_changed(entry: Growth) -> str:
    if entry.name == MOVED_PEAK:
        return "another moment of the step"
    return _HOW[entry.how][entry.difference < 0].format(_NOUNS.get(entry.role, entry.role))


def _cause(entry: Growth) -> str:
    """Said of the side that has more."""
    if entry.name == MOVED_PEAK:
        return "the peak falls at another moment of the step, when more is alive"
    if entry.name == LAYERS_OUTPUTS:
        return f"{LAYERS_OUTPUTS} are held longer"
    what, op = _NOUNS.get(entry.role, entry.role), f" ({entry.op})" if entry.op else ""
    if not entry.kind or entry.kind in _NO_LAYERS:
        owner = f"the {entry.kind}" if entry.kind else "code outside any layer"
    elif entry.layers <= 1:
        owner = f"the layer {entry.name}"
    elif entry.how == "new" and entry.more_tensors == entry.layers:
        owner = f"each of {entry.layers} {entry.name} layers"
    else:
        verb = "hold" if entry.how == "held_longer" else "keep"
        return f"{entry.layers} {entry.name} layers {verb} {_kept(entry, what, op)}"
    if entry.how == "new" and entry.more_tensors == max(entry.layers, 1):
        return f"{owner} keeps one more {what.removesuffix('s')}{op}"
    return f"{owner} {'holds' if entry.how == 'held_longer' else 'keeps'} {_kept(entry, what, op)}"


def shared_cause(entry: Growth) -> str:
    """Without its op and counts, which are one model's own."""
    if entry.name == LAYERS_OUTPUTS:
        return _cause(entry)
    what = _kept(entry, _NOUNS.get(entry.role, entry.role), "")
    if entry.kind in _NO_LAYERS:
        return f"the {entry.kind} keeps {what}"
    return f"{entry.kind} layers keep {what}"


def leading(comparison: Comparison) -> Growth | None:
    """The largest difference that goes the way of the verdict."""
    sign = 1 if comparison.verdict == "regression" else -1
    return next((each for each in comparison.growth if each.difference * sign > 0), None)


def share(entry: Growth, comparison: Comparison, before: Cell, after: Cell) -> float:
    """Of the change in need."""
    if not (before.need and after.need and (size := comparison.need_size)):
        return 0
    return entry.difference / (after.need.at(size) - before.need.at(size))


def _kept(entry: Growth, what: str, op: str) -> str:
    return (
        f"{what}{op} longer" if entry.how == "held_longer" else _HOW[entry.how][0].format(what + op)
    )


def _amount(entry: Growth, cell: Cell, size: int) -> str:
    taken = abs(entry.difference)
    if cell.search == "batch" and entry.role not in ("weights", "optimizer"):
        return f"{show_bytes(taken / size)} a sample"
    return show_bytes(taken)


def _by_parts(before: Cell, after: Cell, size: int, sign: int) -> str:
    if not (before.need and after.need) or after.search != "batch":
        return ""
    old, new = before.need, after.need
    rises = {
        "the fixed part": (old.fixed_bytes, new.fixed_bytes, 1),
        "the part per sample": (old.bytes_per_sample, new.bytes_per_sample, size),
    }
    whole = (new.at(size) - old.at(size)) * sign
    moved = [
        f"{name}, from about {show_bytes(was)} to {show_bytes(now)}"
        for name, (was, now, times) in rises.items()
        if (now - was) * times * sign >= _LEAST_SHARE * whole > 0
    ]
    return f"What {'grew' if sign > 0 else 'shrank'} is {', and '.join(moved)}." if moved else ""


def _is_too_slight(comparison: Comparison, before: Cell, after: Cell) -> bool:
    """Whether the need accounts for under a quarter of a change that a witness has shown."""
    if comparison.growth or not (comparison.witness and before.need and after.need):
        return False
    old, new = (need.edge(after.budget_bytes) for need in (before.need, after.need))
    return abs(new - old) < abs(comparison.change or 0) * old / 4


def why(comparison: Comparison, before: Cell, after: Cell, hungrier: str) -> str:
    """One sentence. `hungrier` is the name of the side that a change went against."""
    change, size = comparison.need_change, comparison.need_size
    if change is None or not size or not comparison.verdict.is_change:
        return ""
    sign = 1 if comparison.verdict == "regression" else -1
    if change * sign < 0.005 or _is_too_slight(comparison, before, after):
        grew = "did not grow" if change * sign < 0.005 else "hardly grew"
        return (
            f"The need {grew} in {hungrier} ({show_change(change * sign)}), which points to "
            "fragmentation, or to memory that only large sizes take."
        )
    top = leading(comparison)
    if not (top and before.need and after.need):
        return _by_parts(before, after, size, sign)
    given = share(top, comparison, before, after)
    part = f"{given:.0%} of the change" if given < 0.995 else "all of the change"
    cause = f"In {hungrier}, {_cause(top)}: {_amount(top, after, size)}"
    if given > 1.2:
        return f"{cause}. That is more than the whole change, because other parts take less."
    return f"{cause}, {part}."
