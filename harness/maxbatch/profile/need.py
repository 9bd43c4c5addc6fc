"""What one process asked for at its peak, at the size where that peak meets the budget."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from maxbatch.profile.replay import predicted_edge
from maxbatch.profile.scaling import Profile, Scale, Timeline, scales
from maxbatch.results.format import DeviceKind, Line
from maxbatch.units import MIB

# A need whose power is under this is given as a line.
NEARLY_LINEAR = 1.05
# The CPU's pool begins with a region of this size, and the worker makes one more of all the rest.
FIRST_REGION = 2 * MIB
# No search goes this far, so a need that has not met the budget here never does.
FARTHEST = 2**40
# Waiting for other threads is futile where all that they handle is under this share of the budget.
ASIDE = 0.002
# The share of a need that may be scaled by a guess, in one that counts as exact.
ROUGH = 0.02


def line_of(parts: Iterable[Scale], size: float) -> Line:
    """Their sum, exact at this size."""
    parts = list(parts)
    growing = [(each.at(size) - each.fixed, each.power) for each in parts if each.factor]
    total = sum(taken for taken, _ in growing)
    power = sum(taken * power for taken, power in growing) / total if total else 1
    power = round(power, 2) if power >= NEARLY_LINEAR else 1
    return Line.rounded(sum(each.fixed for each in parts), total / size**power, power)


def peak_at_budget(timeline: Timeline, budget: int) -> tuple[float, float]:
    """The size at which the peak meets the budget, and the moment of that peak.

    The peak can move with the size, from the update of the weights to the last activation.
    """
    size: float = FARTHEST
    for _ in range(20):
        moment = timeline.peak_at(size)
        edge = line_of((timeline.scales[n] for n in timeline.alive_at(moment)), size).edge(budget)
        if not 0 < edge < FARTHEST or math.isclose(edge, size, rel_tol=1e-4):
            break
        size = edge
    return size, moment


def timeline_of(
    profile: Profile, other: Profile | None, device: DeviceKind, *, tensors: bool
) -> Timeline:
    """With no `other` to scale it by, it is true only at its own size.

    On a GPU, autotuning takes whatever room it finds in the first step, so that is left out.
    """
    blocks, steps = profile.tensors if tensors else profile.blocks, profile.recorded.steps
    since = steps[1] if device == "gpu" and len(steps) > 1 else -math.inf
    sizes = scales(profile, other, of_tensors=tensors) if other else (Scale(b.size) for b in blocks)
    scaled = zip(blocks, sizes, strict=True)
    kept = [(block, scale) for block, scale in scaled if block.end > block.start]
    kept = [(block, scale) for block, scale in kept if block.end > since] or kept
    return Timeline([block for block, _ in kept], [scale for _, scale in kept])


@dataclass(frozen=True)
class ProcessNeed:
    line: Line
    asked: Line  # in the last step, whether or not it lived to the peak
    is_exact: bool  # its blocks follow a whole power of the size, so a small size tells of all
    is_serial: bool
    predict: Callable[[], int]

    @property
    def predicted(self) -> int:
        """The edge, with the pool's padding and fragments. It only steers the search."""
        return self.predict()


@functools.lru_cache(maxsize=4096)
def process_need(profile: Profile, other: Profile, device: DeviceKind, budget: int) -> ProcessNeed:
    timeline = timeline_of(profile, other, device, tensors=False)
    size, moment = peak_at_budget(timeline, budget)
    alive = [timeline.scales[number] for number in timeline.alive_at(moment)]
    line = line_of(alive, size)
    rough = sum(each.at(size) - each.fixed for each in alive if not each.is_exact)
    regions = [FIRST_REGION, budget - FIRST_REGION] if device == "cpu" else [budget]
    pairs = zip(timeline.blocks, timeline.sizes_at(size), strict=True)
    aside = sum(taken for block, taken in pairs if block.is_aside) / len(profile.recorded.steps)

    @functools.cache
    def predict() -> int:  # a timeline is large, so it is made again and not kept
        return predicted_edge(timeline_of(profile, other, device, tensors=False), regions, size)

    rows = zip(timeline.blocks, timeline.scales, strict=True)
    asked = line_of((s for block, s in rows if block.start > profile.recorded.steps[-1]), size)
    return ProcessNeed(
        line,
        asked,
        rough < ROUGH * line.at(size),
        profile.recorded.is_alone and aside < ASIDE * budget,
        predict,
    )
