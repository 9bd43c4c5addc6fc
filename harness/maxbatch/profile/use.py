"""What takes the memory at the peak, by layer: the part of a profile that is published."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from maxbatch.profile.need import line_of, timeline_of
from maxbatch.profile.scaling import Profile, Timeline
from maxbatch.results.format import Curve, DeviceKind, MemoryUse, Part, Role
from maxbatch.worker.protocol import Site

# The largest parts keep their layer's name, and the others are added up by kind.
NAMED_PARTS = 16
# A part under this share of the peak is left out.
LEAST_PART = 0.001
# A tensor under this share of its layer's largest is not counted as one.
LEAST_TENSOR = 0.2
CURVE_POINTS, CURVES_OF_KINDS = 48, 3

_KERNEL_PREFIX = re.compile(r"^_(Mkl(Native)?|OneDnn)?")


class Key(NamedTuple):
    kind: str
    role: Role
    op: str
    layer: str


def _layer_names(sites: Iterable[Site]) -> dict[tuple[str, str], str]:
    """Releases count the layers that they name from 0 or from 1. Here the first has no number."""
    names = {(site.kind, site.layer): site.layer for site in sites}
    numbers = {}
    for kind, layer in names:
        if kind and (found := re.fullmatch(rf"{re.escape(kind)}(?:_(\d+))?", layer)):
            numbers[kind, layer] = int(found[1] or 0)
    unnumbered = {kind for (kind, _), number in numbers.items() if not number}
    for (kind, layer), number in numbers.items():
        if kind not in unnumbered and (kind, f"{kind}_1") in numbers:
            names[kind, layer] = f"{kind}_{number - 1}" if number > 1 else kind
    return names


def _keys(profile: Profile, timeline: Timeline) -> list[Key]:
    sites, blocks = profile.recorded.sites, timeline.blocks
    names, last = _layer_names(sites), max(block.end for block in blocks)
    # How often the layer that was asking had changed, by each event.
    turns, turn, asking = {}, 0, ""
    for _, takes, number in timeline.events:
        if takes and (layer := sites[blocks[number].site].layer) != asking:
            turn, asking = turn + 1, layer
        turns[number, takes] = turn

    def role(number: int, site: Site) -> Role:
        block = blocks[number]
        is_kept = block.end >= last and block.start < profile.recorded.steps[-1]
        if block.is_scratch or (site.phase == "optimizer" and not is_kept):
            return "workspace"
        if site.phase:
            return "optimizer" if site.phase == "optimizer" else "gradients"
        if is_kept and not timeline.scales[number].factor:
            return "weights"
        if not site.layer:
            return "activations" if site.op and not is_kept else "data"
        return "workspace" if turns[number, True] == turns[number, False] else "activations"

    placed = ((number, sites[block.site]) for number, block in enumerate(blocks))
    return [
        Key(s.kind, role(number, s), _KERNEL_PREFIX.sub("", s.op), names[s.kind, s.layer])
        for number, s in placed
    ]


def _parts(
    timeline: Timeline, keys: list[Key], size: float, numbers: Sequence[int], by: Callable[..., Key]
) -> list[Part]:
    """Of those blocks, added up under the key that `by` gives each. The largest comes first."""
    sizes, groups = timeline.sizes_at(size), defaultdict(list)
    largest: dict[Key, float] = defaultdict(float)
    for number in numbers:
        groups[by(keys[number])].append(number)
        owner = keys[number]._replace(op="")
        largest[owner] = max(largest[owner], sizes[number])
    parts = []
    for key, members in groups.items():
        counted = [
            n for n in members if sizes[n] >= LEAST_TENSOR * largest[keys[n]._replace(op="")]
        ]
        line = line_of((timeline.scales[number] for number in members), size)
        layers = len({keys[number].layer for number in counted})
        parts.append(Part(**dict(line), **key._asdict(), tensors=len(counted), layers=layers))
    return sorted(parts, key=lambda part: -part.at(size))


def _curves(
    timeline: Timeline, keys: list[Key], size: float, step: tuple[float, float], kinds: list[str]
) -> list[Curve]:
    """The step is cut into equal numbers of events, and each piece gives its fullest moment."""
    sizes, events = timeline.sizes_at(size), timeline.events
    changes = [(number, 1 if takes else -1) for _, takes, number in events]
    levels = list(itertools.accumulate(sign * sizes[number] for number, sign in changes))
    least = LEAST_PART / 10 * max(levels)  # scalars would stretch the parts where nothing happens
    inside = [
        place
        for place, (time, _, number) in enumerate(events)
        if step[0] <= time < step[1] and sizes[number] >= least
    ]
    count = min(len(inside), CURVE_POINTS)
    pieces = (
        inside[len(inside) * n // count : len(inside) * (n + 1) // count] for n in range(count)
    )
    moments = [max(piece, key=levels.__getitem__) for piece in pieces]
    curves = []
    for kind in ["", *kinds] if moments else []:
        signs = [(n, sign * (not kind or keys[n].kind == kind)) for n, sign in changes]
        whole = list(itertools.accumulate(sign * sizes[n] for n, sign in signs))
        fixed = list(itertools.accumulate(sign * timeline.scales[n].fixed for n, sign in signs))
        fixed_bytes = [round(fixed[place]) for place in moments]
        growing = [round(whole[place] - fixed[place]) for place in moments]
        curves.append(Curve(kind=kind, fixed_bytes=fixed_bytes, growing_bytes=growing))
    return curves


@functools.lru_cache(maxsize=256)
def memory_use(profile: Profile, other: Profile, device: DeviceKind, size: int) -> MemoryUse:
    timeline = timeline_of(profile, other, device, tensors=True)
    moment, keys = timeline.peak_at(size), _keys(profile, timeline)
    alive, starts = timeline.alive_at(moment), profile.recorded.steps
    each = _parts(timeline, keys, size, alive, lambda key: key)
    named = {(part.kind, part.layer) for part in each[:NAMED_PARTS]}
    parts = _parts(
        timeline,
        keys,
        size,
        alive,
        lambda k: k if (k.kind, k.layer) in named else k._replace(layer=""),
    )
    number = max(profile.step_of(moment), 1)
    step = starts[number - 1], [*starts, max(block.end for block in timeline.blocks)][number]
    in_step = [n for n, block in enumerate(timeline.blocks) if step[0] <= block.start < step[1]]
    made = _parts(timeline, keys, size, in_step, lambda key: key._replace(op="", layer=""))
    kinds: dict[str, float] = defaultdict(float)
    for part in (part for part in parts if part.kind):
        kinds[part.kind] += part.at(size)
    least = LEAST_PART * sum(part.at(size) for part in parts)
    drawn = sorted(kinds, key=lambda kind: -kinds[kind])[:CURVES_OF_KINDS]
    return MemoryUse(
        size=size,
        at_peak=[part for part in parts if part.at(size) >= least],
        in_step=[part for part in made if part.at(size) >= least],
        curves=_curves(timeline, keys, size, step, drawn),
    )
