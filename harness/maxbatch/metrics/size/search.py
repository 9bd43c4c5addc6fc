"""Finds the largest size that fits.

The next size is a function of the readings so far, so a resumed search repeats nothing. Peaks only
steer it: every number that it returns was run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from maxbatch.profile.peaks import POOL_SHARE, size_at
from maxbatch.results.format import Outcome, Status

# The most by which one trial outgrows the last fit, with a peak to go by and without.
GUIDED_LEAP = 32
BLIND_LEAP = 4
# By how much the edge may miss its prediction. That grows with how far the peaks are extended.
DOUBT, DOUBT_PER_DOUBLING = 0.04, 0.04
# From this far off, a fit that adds a peak is worth more than an even chance of one.
FAR, CAUTION = 4, 0.8
# Guesses stop before they could cost more trials than this over doubling and bisecting.
MOST_WASTE = 3
# How many trials go by an expected bracket.
EXPECTED_TRIALS = 4
# A model may reject sizes that are too small for it. This many steps up is the last attempt.
LAST_FIRST_FIT = 128
CURVE_SHARES = (0.5, 0.65, 0.8)


@dataclass(frozen=True)
class Reading:
    size: int
    outcome: Outcome
    peak: int | None = None
    failed_at_import: bool = False  # it failed before the size could matter
    is_profile: bool = False  # it was no choice of the search


@dataclass(frozen=True)
class Space:
    """The sizes are the multiples of `step` up to `limit`."""

    budget: int
    limit: int
    step: int = 1
    resolution: float | int = 0.02  # a share of the size, or a count of sizes
    linear: bool = True  # memory is known to grow in a line, as it does with the batch
    require: int | None = None
    expected: tuple[int, int] | None = None  # the bracket of an earlier run, or a predicted one
    predicted: float | None = None  # the edge, going by the need
    others: tuple[float, ...] = ()  # where it would lie with the other orders of ops

    @property
    def top(self) -> int:
        return self.limit // self.step * self.step

    def widest(self, low: int) -> int:
        """The widest bracket above `low` that is narrow enough."""
        if isinstance(self.resolution, int):
            return self.resolution * self.step
        return max(int(low * self.resolution / self.step), 1) * self.step

    def around(self, edge: float) -> tuple[int, int]:
        """A bracket as wide as the resolution allows, with that edge in its middle."""
        low = int(edge - (self.widest(int(edge)) - self.step) / 2)
        low = min(max(low - low % self.step, self.step), self.top)
        return low, low + self.widest(low)

    def narrow(self, low: int, high: int) -> bool:
        return high - low <= self.widest(low)

    def between(self, size: float, low: int, high: int) -> int:
        """The size nearest to `size` that lies strictly between the two."""
        return min(max(round(size / self.step) * self.step, low + self.step), high - self.step)


@dataclass(frozen=True)
class Edge:
    status: Status
    max: int | None
    first_oom: int | None = None
    stopped_at: int | None = None  # the size whose failure ended the search


def bounds(readings: Sequence[Reading]) -> tuple[int, Reading | None]:
    """The largest fit, or 0, and the first failure above it.

    Near a noisy edge a fit can lie above an OOM. The OOM wins: `max` is a size to rely on.
    """
    first_oom = min((r.size for r in readings if r.outcome is Outcome.OOM), default=math.inf)
    fits = (r.size for r in readings if r.outcome is Outcome.FIT and r.size < first_oom)
    low = max(fits, default=0)
    failures = (r for r in readings if r.outcome is not Outcome.FIT and r.size > low)
    return low, min(failures, key=lambda r: r.size, default=None)


def next_size(readings: Sequence[Reading], space: Space) -> int | None:
    """A required size is always run, and never inferred from its neighbours."""
    settled = any(each.size == space.require or each.failed_at_import for each in readings)
    return _next_in_search(readings, space) or (None if settled else space.require)


def _next_in_search(readings: Sequence[Reading], space: Space) -> int | None:
    low, failure = bounds(readings)
    high = failure.size if failure else space.top + space.step
    if low and (low >= space.top or (failure and space.narrow(low, high))):
        return None if space.linear or not failure else _fill_curve(readings, space, low)
    if size := _as_expected(readings, space, low, high):
        return size
    if not low:
        return first_fit(readings, space)
    answered, plain = _plain_search(space, low, high)
    if sum(not each.is_profile for each in readings) - answered >= MOST_WASTE + (
        EXPECTED_TRIALS if space.expected else 0
    ):
        return plain
    return space.between(_guess(readings, space, low, high, bool(failure)), low, high)


def _as_expected(readings: Sequence[Reading], space: Space, low: int, high: int) -> int | None:
    """Try both ends of that bracket, then a step from whichever has moved, then another order's."""
    tried = [reading for reading in readings if not reading.is_profile]
    if EXPECTED_TRIALS - 1 <= len(tried) <= EXPECTED_TRIALS:
        ends = {end for edge in space.others for end in space.around(edge) if low < end < high}
        if ends:
            return min(ends, key=lambda end: abs(end - tried[-1].size))
    if not space.expected or len(tried) >= EXPECTED_TRIALS or high - low <= space.step:
        return None
    if any(not reading.outcome.is_answer for reading in tried):
        return None
    for size in space.expected:
        if low < size < high and size % space.step == 0:
            return size
    has_fitted = any(reading.size == low for reading in tried)
    if has_fitted == any(reading.size == high for reading in tried) and (tried or low):
        return None
    gap = space.widest(low if has_fitted else high - space.step)
    gap *= 1 if len(tried) < EXPECTED_TRIALS - 1 else 3
    return space.between(low + gap if has_fitted else high - gap, low, high)


def _plain_search(space: Space, low: int, high: int) -> tuple[int, int]:
    """Follow doubling and bisecting for as long as the bracket already holds its answers.

    Gives how many it held, and the size that comes next. Each trial of that size adds an answer.
    """
    fits, fails, answered = 0, 0, 0
    while True:
        doubled = min(2 * (fits or space.step), space.top)
        size = (fits + fails) // 2 // space.step * space.step if fails else doubled
        if low < size < high:
            return answered, size
        fits, fails = (size, fails) if size <= low else (fits, size)
        answered += 1


def _guess(readings: Sequence[Reading], space: Space, low: int, high: int, closed: bool) -> float:
    """The size that is as likely to fit as not, going by the peaks and by the bracket."""
    peaks = fitted_peaks(readings)
    full = size_at(space.budget, peaks, linear=space.linear)
    if full is None and not space.predicted:
        if closed:
            return math.sqrt(low * high)
        if len(peaks) != 1 or not space.linear:
            return low * BLIND_LEAP
        # The edge is at least this, which it would be if no memory were fixed.
        least = low * space.budget / max(peaks[0][1], 1)
        return min(max(CAUTION * least, min(1.5 * least, 8 * low)), low * GUIDED_LEAP)
    # Once the bracket has left the usual order's edge behind, another order's may lie nearer.
    edges = (space.predicted, *space.others) if space.predicted else [(full or 0) * POOL_SHARE]
    centre = min(edges, key=lambda edge: max(low / edge, edge / high, 1))
    doubt = DOUBT + DOUBT_PER_DOUBLING * (not space.predicted) * abs(math.log2(centre / low))
    # The median of a Cauchy curve over log size, cut to the bracket. Its long tails make this
    # plain bisection once the bracket has left the prediction behind.
    ends = (low + space.step / 2, high - space.step / 2)
    angle = sum(math.atan(math.log(end / centre) / doubt) for end in ends) / 2
    size = centre * math.exp(doubt * math.tan(angle))
    size *= CAUTION if size > FAR * low and not space.predicted else 1
    return _closing(min(size, low * GUIDED_LEAP), space, low, high)


def _closing(size: float, space: Space, low: int, high: int) -> float:
    """Never leave a gap narrower than the resolution asks for, where the other side could gain."""
    gap = space.widest(low)
    return min(max(size, low + gap), high - gap) if high - low > 2 * gap else (low + high) / 2


def _fill_curve(readings: Sequence[Reading], space: Space, low: int) -> int | None:
    """The exponent needs peaks from the middle of the range, which a good search leaps over."""
    for share in CURVE_SHARES if fitted_peaks(readings) and low > 4 * space.step else ():
        size = space.between(low * share, 0, low)
        if not any(abs(reading.size - size) <= size / 16 for reading in readings):
            return size
    return None


def first_fit(readings: Sequence[Reading], space: Space) -> int | None:
    """Look for any size that fits. Two comes first, since batch norm may refuse one."""
    tried = {reading.size for reading in readings}
    is_hopeless = any((each.size, each.outcome) == (space.step, Outcome.OOM) for each in readings)
    if is_hopeless or any(reading.failed_at_import for reading in readings):
        return None
    for size in (min(2 * space.step, space.top), space.step):
        if size not in tried:
            return size
    too_large = [r.size for r in readings if r.outcome in (Outcome.OOM, Outcome.TIMEOUT)]
    if too_large:
        high = min(too_large)
        low = max((size for size in tried if size < high), default=0)
        return space.between((low + high) / 2, low, high) if high - low > space.step else None
    size = max(tried) * BLIND_LEAP
    return size if size <= min(space.top, LAST_FIRST_FIT * space.step) else None


def fitted_peaks(readings: Sequence[Reading]) -> list[tuple[int, int]]:
    return [(r.size, r.peak) for r in readings if r.outcome is Outcome.FIT and r.peak is not None]


def edge(readings: Sequence[Reading], space: Space) -> Edge:
    low, high = bounds(readings)
    if high is None:
        return Edge(Status.AT_LIMIT, low)
    if high.outcome is Outcome.OOM and (low or high.size == space.step):
        return Edge(Status.MEASURED if low else Status.NOTHING_FITS, low, high.size, high.size)
    if low:
        return Edge(Status.LIMITED, low, stopped_at=high.size)
    return Edge(Status.FAILED, None, stopped_at=high.size)
