"""Which layers a change in need comes from. Releases use other ops, so sides match by layer."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from maxbatch.results.format import Growth, GrowthKind, MemoryUse, Part, Role

LAYERS_OUTPUTS, NO_LAYER = "the layers' outputs", "outside any layer"
MOVED_PEAK = "what is alive where the peak falls"
# One layer speaks for its kind when it has this share of the kind's change.
MOST = 0.8
# Outputs of so many kinds of layer that are all held longer are one finding.
MANY_KINDS = 3
# The peak has moved where what is freed sooner makes up for this share of what is held longer.
MADE_UP = 0.25
LEAST_SHARE, MOST_ENTRIES = 0.02, 8


@dataclass(frozen=True)
class _Side:
    """The parts of one kind and role."""

    at_peak: list[Part]
    in_step: list[Part]

    def of(self, layer: str) -> list[Part]:
        return [part for part in self.at_peak if part.layer == layer]


def _bytes(parts: Iterable[Part], size: int) -> int:
    return round(sum(part.at(size) for part in parts))


def _tensors(parts: Iterable[Part]) -> int:
    return sum(part.tensors for part in parts)


def _sides(use: MemoryUse) -> dict[tuple[str, Role], _Side]:
    sides: dict[tuple[str, Role], _Side] = defaultdict(lambda: _Side([], []))
    for part in use.at_peak:
        sides[part.kind, part.role].at_peak.append(part)
    for part in use.in_step:
        sides[part.kind, part.role].in_step.append(part)
    return sides


def _how(less: _Side, more: _Side, size: int) -> GrowthKind:
    """Memory is held longer if the other side made as much, and had freed it by its peak."""
    rise = _bytes(more.at_peak, size) - _bytes(less.at_peak, size)
    made_more = _bytes(more.in_step, size) - _bytes(less.in_step, size)
    freed = _bytes(less.in_step, size) - _bytes(less.at_peak, size)
    if freed >= MOST * rise and made_more < rise / 2:
        return "held_longer"
    is_new = _bytes(less.at_peak, size) < LEAST_SHARE * rise
    return "new" if is_new or _tensors(more.at_peak) > _tensors(less.at_peak) else "larger"


def _op(less: list[Part], more: list[Part], size: int) -> str:
    rises: dict[str, float] = defaultdict(float)
    for sign, parts in ((1, more), (-1, less)):
        for part in parts:
            rises[part.op] += sign * part.at(size)
    return max(rises, key=rises.__getitem__)


def _entry(kind: str, role: Role, before: _Side, after: _Side, size: int) -> Growth:
    is_rise = _bytes(after.at_peak, size) >= _bytes(before.at_peak, size)
    less, more = (before, after) if is_rise else (after, before)
    name, fewer, parts = kind or NO_LAYER, less.at_peak, more.at_peak
    low, high = _bytes(fewer, size), _bytes(parts, size)
    layers = len({p.layer for p in parts if p.layer}) + max(
        (p.layers for p in more.of("")), default=0
    )
    for layer in dict.fromkeys(part.layer for part in parts if part.layer):
        mine, theirs = _bytes(more.of(layer), size), _bytes(less.of(layer), size)
        # Where the other side has it among the small ones that are added up, it is at most those.
        hidden = 0 if less.of(layer) else min(_bytes(less.of(""), size), _least_named(less, size))
        if (
            mine - theirs - hidden >= MOST * (high - low)
            and mine - theirs <= (high - low) / MOST + hidden
        ):
            name, fewer, parts, layers = layer, less.of(layer), more.of(layer), 1
            low, high = max(theirs, min(mine - (high - low), hidden)), mine
            break
    return Growth(
        name=name,
        op=_op(fewer, parts, size),
        before_bytes=low if is_rise else high,
        after_bytes=high if is_rise else low,
        kind=kind,
        role=role,
        how=_how(less, more, size),
        layers=layers if kind else 0,
        more_tensors=_tensors(parts) - _tensors(fewer),
    )


def _least_named(side: _Side, size: int) -> int:
    """No layer that lost its name is larger than one that kept it."""
    named = [_bytes(side.of(part.layer), size) for part in side.at_peak if part.layer]
    return min(named or [_bytes(side.of(""), size) // max(_tensors(side.of("")), 1)])


def _together(entries: list[Growth], name: str) -> Growth:
    largest = max(entries, key=lambda each: abs(each.difference))
    totals = {
        field: sum(getattr(each, field) for each in entries)
        for field in ("before_bytes", "after_bytes", "layers", "more_tensors")
    }
    return largest.model_copy(update=totals | {"name": name, "kind": "", "op": ""})


def growth(before: MemoryUse, after: MemoryUse, size: int, change: float) -> list[Growth]:
    """The largest difference first. `change` is the bytes by which the need rose at this size."""
    old, new = _sides(before), _sides(after)
    entries = [
        _entry(*key, old[key], new[key], size)
        for key in sorted({*old, *new})
        if _bytes(old[key].at_peak, size) != _bytes(new[key].at_peak, size)
    ]
    # Two peaks at different moments hold different tensors, which is the cause of nothing.
    timed = [each for each in entries if each.how == "held_longer"]
    more, less = (sum(max(sign * each.difference, 0) for each in timed) for sign in (1, -1))
    if min(more, less) > MADE_UP * max(more, less):
        entries = [_together(timed, MOVED_PEAK), *(each for each in entries if each not in timed)]
    held = [
        each
        for each in entries
        if (each.how, each.role) == ("held_longer", "activations") and each.difference * change > 0
    ]
    if sum(each.difference / change >= LEAST_SHARE for each in held) >= MANY_KINDS:
        entries = [_together(held, LAYERS_OUTPUTS), *(each for each in entries if each not in held)]
    entries = [each for each in entries if abs(each.difference) >= LEAST_SHARE * abs(change)]
    return sorted(entries, key=lambda each: -abs(each.difference))[:MOST_ENTRIES]


def explained(entries: list[Growth], change: float) -> float:
    """The share of the change that they add up to. Too much is as far off as too little."""
    share = sum(each.difference for each in entries) / change
    return round(max(min(share, 1 / share), 0), 3) if share else 0
