"""Finds the largest size that fits.

The next size is a function of the readings so far, so a resumed search repeats nothing. Peaks only
steer it: every number that it returns was run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from maxbatch.measure.growth import size_at
from maxbatch.results.format import Outcome, Status

# The most by which one trial outgrows the last fit, with a peak to go by and without.
GUIDED_LEAP = 8
BLIND_LEAP = 4
# Fragmentation puts the edge a little under the size at which the peak would meet the budget.
UNDERSHOOT = 0.9
# How long predictions are trusted: fits before the first failure, and trials after it.
GUIDED_FITS = 6
GUIDED_AFTER_FAILURE = 2
# A model may reject sizes that are too small for it. This many steps up is the last attempt.
LAST_FOOTING = 128
CURVE_SHARES = (0.5, 0.65, 0.8)


@dataclass(frozen=True)
class Reading:
    size: int
    outcome: Outcome
    peak: int | None = None
    hopeless: bool = False  # it failed before the size could matter


@dataclass(frozen=True)
class Space:
    """The sizes are the multiples of `step` up to `limit`."""

    budget: int
    limit: int
    step: int = 1
    resolution: float | int = 0.02  # a share of the size, or a count of sizes
    linear: bool = True  # memory is known to grow in a line, as it does with the batch
    require: int | None = None

    @property
    def top(self) -> int:
        return self.limit // self.step * self.step

    def narrow(self, low: int, high: int) -> bool:
        if isinstance(self.resolution, int):
            return high - low <= self.resolution * self.step
        return high - low <= max(self.step, low * self.resolution)

    def between(self, size: float, low: int, high: int) -> int:
        """The size nearest to `size` that lies strictly between the two."""
        return min(max(round(size / self.step) * self.step, low + self.step), high - self.step)


@dataclass(frozen=True)
class Edge:
    status: Status
    max: int | None
    first_oom: int | None = None
    stopped_at: int | None = None  # the size whose failure ended the search


def search(probe: Callable[[int], Reading], space: Space, known: Sequence[Reading] = ()) -> Edge:
    readings = [reading for reading in known if reading.size <= space.top]
    while (size := next_size(readings, space)) is not None:
        readings.append(probe(size))
    return _edge(readings, space)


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
    low, high = bounds(readings)
    if not low:
        return _footing(readings, space)
    if high is None:
        return _climb(readings, space, low) if low < space.top else None
    if not space.narrow(low, high.size):
        return space.between(_aim(readings, space, low, high.size), low, high.size)
    if space.require and low < space.require < high.size:
        return space.require
    return None if space.linear else _fill_curve(readings, space, low)


def _fill_curve(readings: Sequence[Reading], space: Space, low: int) -> int | None:
    """The exponent needs peaks from the middle of the range, which a good search leaps over."""
    for share in CURVE_SHARES if fitted_peaks(readings) and low > 4 * space.step else ():
        size = space.between(low * share, 0, low)
        if not any(abs(reading.size - size) <= size / 16 for reading in readings):
            return size
    return None


def _footing(readings: Sequence[Reading], space: Space) -> int | None:
    """Look for any size that fits. Two comes first, since batch norm may refuse one."""
    tried = {reading.size for reading in readings}
    if any(reading.hopeless for reading in readings):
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
    return size if size <= min(space.top, LAST_FOOTING * space.step) else None


def fitted_peaks(readings: Sequence[Reading]) -> list[tuple[int, int]]:
    return [(r.size, r.peak) for r in readings if r.outcome is Outcome.FIT and r.peak is not None]


def _climb(readings: Sequence[Reading], space: Space, low: int) -> int:
    peaks = fitted_peaks(readings)
    full = size_at(space.budget, peaks, linear=space.linear)
    if full is None and any(peak > UNDERSHOOT * space.budget for _, peak in peaks):
        size: float = low * 2  # level because padding has filled the pool
    elif full is None:
        size = low * (GUIDED_LEAP if peaks and space.linear else BLIND_LEAP)
    elif len(peaks) >= GUIDED_FITS:
        size = max(full, low * min(1 + 0.1 * 3 ** (len(peaks) - GUIDED_FITS), BLIND_LEAP))
    elif low < full * UNDERSHOOT**2:
        size = full * UNDERSHOOT
    else:
        size = max(full + space.step / 2, low * 1.04)
    return space.between(min(size, low * GUIDED_LEAP), low, space.top + space.step)


def _aim(readings: Sequence[Reading], space: Space, low: int, high: int) -> float:
    first_failure = next(i for i, r in enumerate(readings) if r.outcome is not Outcome.FIT)
    full = size_at(space.budget, fitted_peaks(readings), linear=space.linear)
    if full is not None and len(readings) - first_failure <= GUIDED_AFTER_FAILURE:
        ceiling = min(full, high)
        if low < ceiling * UNDERSHOOT**2 and full < 2 * high:
            return ceiling * UNDERSHOOT
        if low < full < high * UNDERSHOOT:
            return full + space.step / 2
    return (low + high) / 2


def _edge(readings: Sequence[Reading], space: Space) -> Edge:
    low, high = bounds(readings)
    if high is None:
        return Edge(Status.AT_LIMIT, low)
    if high.outcome is Outcome.OOM and (low or high.size == space.step):
        return Edge(Status.MEASURED if low else Status.NOTHING_FITS, low, high.size, high.size)
    if low:
        return Edge(Status.LIMITED, low, stopped_at=high.size)
    return Edge(Status.FAILED, None, stopped_at=high.size)
