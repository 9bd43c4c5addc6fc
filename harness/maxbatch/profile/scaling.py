"""A recorded profile, and how large each of its blocks would be at another size."""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from maxbatch.worker.protocol import RISE, Block, Recorded, Site

# In the order in which they are tried. A tensor has a whole number of axes that follow the size.
POWERS = 1, 0, 2, 3, 4, 5, 6
MOST_POWER = max(POWERS)
SCALAR_BYTES, BRIEF_EVENTS = 64, 50


@dataclass(frozen=True, eq=False)
class Profile:
    size: int
    recorded: Recorded

    @functools.cached_property
    def blocks(self) -> list[Block]:
        """Without the scalars that come and go as a graph is optimised, which are most of them."""
        end = [*self.recorded.steps, 0][1]
        return [
            block
            for block in self.recorded.blocks
            if block.size > SCALAR_BYTES or block.end > min(block.start + BRIEF_EVENTS, end)
        ]

    @property
    def tensors(self) -> list[Block]:
        return self.recorded.tensors or self.blocks

    @functools.cached_property
    def has_graph(self) -> bool:
        """Whether ops ran one by one from a graph, which leaves their order open."""
        sites, blocks = self.recorded.sites, self.recorded.blocks
        least = max((block.size for block in blocks), default=0) / 100
        return any("/" in sites[block.site].name for block in blocks if block.size >= least)

    def step_of(self, time: float) -> int:
        """From 1. The model is built in step 0."""
        return bisect.bisect(self.recorded.steps, time)


def _last_rise(blocks: list[Block], steps: list[float]) -> int:
    level, peaks = 0, [0] * (len(steps) + 1)
    for time, takes, number in Timeline(blocks, []).events:
        level += blocks[number].size * (1 if takes else -1)
        step = bisect.bisect(steps, time)
        peaks[step] = max(peaks[step], level)
    last = min(2, len(steps))
    for step in range(last, len(peaks)):
        last = step if peaks[step] > peaks[last] * RISE else last
    return last


def peak_step(recorded: Recorded, size: int) -> int:
    """The last step in which the need rose. A pool's own peak also moves with its padding.

    At a small size the weights can hide a rise, so the blocks that the size divides count apart.
    """
    blocks = recorded.blocks
    largest = max(block.size for block in blocks)
    growing = [block for block in blocks if not block.size % size and block.size > largest / 1000]
    return max(_last_rise(each, recorded.steps) for each in (blocks, growing))


def first_steps(recorded: Recorded, count: int) -> Recorded:
    """Without the later steps. What outlives the last one that is kept ends with it."""
    if len(recorded.steps) <= count:
        return recorded
    end = recorded.steps[count]

    def cut(blocks: list[Block]) -> list[Block]:
        return [b if b.end < end else b._replace(end=end) for b in blocks if b.start < end]

    blocks, tensors = cut(recorded.blocks), cut(recorded.tensors)
    return recorded._replace(blocks=blocks, tensors=tensors, steps=recorded.steps[:count])


class Scale(NamedTuple):
    """Of one block: `fixed + factor * size**power` bytes."""

    fixed: float
    factor: float = 0
    power: float = 1

    @property
    def is_exact(self) -> bool:
        """Any two blocks have a line through them, but only twins have a whole power."""
        return not (self.fixed and self.factor) and self.power in POWERS

    def at(self, size: float) -> float:
        return self.fixed + self.factor * math.pow(size, self.power)


@functools.lru_cache(maxsize=2**14)
def _through(size: int, taken: int, other_size: int, other: int) -> Scale | None:
    """Of a block that was seen at two sizes. None if no power or line passes through both."""
    for power in POWERS:
        if taken * other_size**power == other * size**power:
            return Scale(0, taken / size**power, power) if power else Scale(taken)
    factor = (taken - other) / (size - other_size)
    return Scale(taken - factor * size, factor) if 0 < factor < taken / size else None


@functools.lru_cache(maxsize=2**14)
def _power(size: int, taken: int, other_size: int, other: int) -> float:
    """It need not be whole: an image's side may be padded, and scratch space comes in steps."""
    return round(math.log(max(taken, 1) / max(other, 1)) / math.log(size / other_size), 2)


def _as_power(size: int, taken: int, other_size: int, other: int) -> Scale:
    power = _power(size, taken, other_size, other)
    return Scale(0, taken / size**power, power) if power else Scale(taken)


def _by_likeness(size: int, taken: int, other_size: int, others: set[int]) -> Scale | None:
    """Of one with no twin, since whether an op can reuse its input depends on the order of ops."""
    for power in POWERS:
        scaled, rest = divmod(taken * other_size**power, size**power)
        if not rest and scaled in others:
            return _through(size, taken, other_size, scaled)
    return None


def scales(profile: Profile, other: Profile, *, of_tensors: bool) -> list[Scale]:
    """Of each block, going by a profile at another size. The same op asks in the same order."""

    def by_site(each: Profile) -> dict[tuple[Site, int], list[tuple[int, int]]]:
        found = defaultdict(list)
        for number, block in enumerate(each.tensors if of_tensors else each.blocks):
            key = each.recorded.sites[block.site], each.step_of(block.start)
            found[key].append((number, block.size))
        return found

    mine, theirs = by_site(profile), by_site(other)
    others = {taken for blocks in theirs.values() for _, taken in blocks}
    found, last = {}, len(other.recorded.steps)
    for (site, step), blocks in mine.items():
        twins = theirs.get((site, min(step, last)), [])
        pairs = [
            (profile.size, a, other.size, b) for (_, a), (_, b) in zip(blocks, twins, strict=False)
        ]
        # Where one pair is absurd, the two processes asked for different blocks.
        are_twins = len(twins) == len(blocks) and all(0 <= _power(*p) <= MOST_POWER for p in pairs)
        # Each process copies other inputs into the pool, by where they lie. No op asks for those.
        is_input = not site.op and not profile.recorded.tensors
        for place, (number, taken) in enumerate(blocks):
            scale = _through(*pairs[place]) if are_twins else None
            if not (scale and scale.is_exact):
                guess = None if is_input or not are_twins else scale or _as_power(*pairs[place])
                scale = _by_likeness(profile.size, taken, other.size, others) or guess
            divides = (is_input or profile.size > other.size) and not taken % profile.size
            found[number] = scale or (Scale(0, taken / profile.size) if divides else Scale(taken))
    return [found[number] for number in range(len(found))]


@dataclass(frozen=True, eq=False)
class Timeline:
    """One process's order of requests, at any size."""

    blocks: Sequence[Block]
    scales: Sequence[Scale]

    @functools.cached_property
    def events(self) -> list[tuple[float, bool, int]]:
        """The time, whether a block is taken or given back, and which."""
        starts = [(block.start, True, number) for number, block in enumerate(self.blocks)]
        return sorted(starts + [(b.end, False, number) for number, b in enumerate(self.blocks)])

    def sizes_at(self, size: float) -> list[float]:
        known = {scale: scale.at(size) for scale in set(self.scales)}
        return [known[scale] for scale in self.scales]

    def peak(self, size: float) -> tuple[int, float]:
        """Its bytes and its time, the latest if there are several."""
        sizes = [round(each) for each in self.sizes_at(size)]
        changes = (sizes[number] if takes else -sizes[number] for _, takes, number in self.events)
        level, (time, *_) = max(zip(itertools.accumulate(changes), self.events, strict=True))
        return level, time

    def peak_at(self, size: float) -> float:
        return self.peak(size)[1]

    def alive_at(self, time: float) -> list[int]:
        return [number for number, b in enumerate(self.blocks) if b.start <= time < b.end]
