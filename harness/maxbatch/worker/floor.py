"""How the lowest that memory ever gets again rises. The parent imports this too.

Slope cannot tell a leak from warm-up, a plateau or a collector's sawtooth: all of them have one.
A leak is a floor that keeps rising, at an even pace, to the end.
"""

import itertools
from typing import List, NamedTuple, Optional, Sequence

from .protocol import Sample, thinned

# A leak is plain once it has grown by this much. Caches and garbage commonly reach half of it.
LEAK_BYTES = 16 * 2**20
# Memory is quiet when it rises by no more than the larger of these in the last third of the run.
QUIET_BYTES, QUIET_PER_STEP = 2**20, 1024
LEAST_SAMPLES = 8
# The floor is read at these shares of the run. What comes before the first is warm-up.
FLOOR_MARKS = (0.25, 0.49, 0.73, 0.97)
LAST_THIRD = 2 / 3
# Of the mean pace: the least in any part of a leak, and at the end of one that is not slowing.
EVEN_PACE, FULL_PACE = 0.5, 0.8
# An open question is looked at again after so much more time, up to so many times `duration`.
EXTENSION, MOST_EXTENSION = 1.2, 10
# Any trial runs this many steps, so what they take has not piled up.
FIRST_STEPS = 3


class Course(NamedTuple):
    """Of one kind of memory in one process, after warm-up."""

    rise: int  # of the floor
    rate: float  # bytes for each unit of `at`
    rates: List[float]  # in each part of the run
    is_quiet: bool
    has_rising_troughs: bool  # it is a sawtooth, and no longer falls as low as it did

    @property
    def is_even(self) -> bool:
        return min(self.rates) >= EVEN_PACE * self.rate > 0

    @property
    def is_plain_leak(self) -> bool:
        return self.is_even and self.rise >= LEAK_BYTES

    @property
    def keeps_rising(self) -> bool:
        return self.is_plain_leak or (self.is_even and not self.is_quiet)

    @property
    def creeps(self) -> bool:
        return self.is_even and self.rate > QUIET_PER_STEP and self.rise > QUIET_BYTES / 2


def course_of(at: Sequence[float], memory: Sequence[int]) -> Optional[Course]:
    """`at` counts steps, or seconds for a command. None where the samples are too few."""
    if len(at) < LEAST_SAMPLES:
        return None
    starts = sorted({first_past(at, mark) for mark in FLOOR_MARKS})
    if len(starts) < len(FLOOR_MARKS):
        return None
    floors = [(at[start], min(memory[start:])) for start in starts]
    rates = [(y - x) / (end - start) for (start, x), (end, y) in zip(floors, floors[1:])]
    rise, cut = floors[-1][1] - floors[0][1], max(first_past(at, LAST_THIRD), starts[0] + 1)
    # A sawtooth is quiet once its teeth are no higher than those before.
    allowed = min(max(QUIET_BYTES, QUIET_PER_STEP * (at[-1] - at[cut - 1])), LEAK_BYTES / 2)
    earlier, late = memory[starts[0] : cut], memory[cut:]
    is_quiet = max(late) - max(earlier) <= allowed
    has_rising_troughs = min(earlier) + allowed < min(late) < max(earlier) - allowed
    return Course(rise, rise / (floors[-1][0] - floors[0][0]), rates, is_quiet, has_rising_troughs)


def first_past(at: Sequence[float], share: float) -> int:
    return next(index for index, each in enumerate(at) if each >= share * at[-1])


def piled_up(at: Sequence[float], memory: Sequence[float]) -> float:
    """The most that memory has stood over an earlier level, since the first steps."""
    later = [level for step, level in zip(at, memory) if step >= FIRST_STEPS]
    return max((x - low for x, low in zip(later, itertools.accumulate(later, min))), default=0)


def courses_of(samples: Sequence[Sample]) -> List[Course]:
    """Of resident memory and the pool, from the very samples that a trial keeps."""
    kept = thinned(samples)
    memories = [each.resident for each in kept], [each.pool or 0 for each in kept]
    found = (course_of([each.at for each in kept], memory) for memory in memories)
    return [each for each in found if each]


def follow_until(samples: Sequence[Sample], seconds: float, duration: float) -> float:
    """After `seconds`: a later time only while the answer is open, and the bound is not reached."""
    courses = courses_of(samples)
    leaks = any(x.is_plain_leak and x.rates[-1] >= FULL_PACE * x.rate for x in courses)
    # Memory can look quiet because the steps are few, the last teeth were low, or it once fell far.
    cut = LAST_THIRD * samples[-1].at
    late = courses_of([x._replace(at=x.at - cut) for x in samples if x.at >= cut])
    is_quiet = courses and all(x.is_quiet and not x.has_rising_troughs for x in courses)
    if leaks or (is_quiet and not any(x.creeps for x in courses + late)):
        return seconds
    return min(seconds * EXTENSION, duration * MOST_EXTENSION)
