"""How peak memory grows with the size: a fixed part plus a power."""

import math
import statistics
from collections.abc import Sequence

Points = Sequence[tuple[int, int]]

_EXPONENTS = [step / 20 for step in range(10, 161)]
# Two sizes closer than this ratio differ more by the allocator's padding than by their need.
_SPREAD = 1.25


def exponent(points: Points) -> float | None:
    """The `p` for which `a + b * size**p` fits best, or None when the points cannot tell."""
    peaks = dict(points)
    if len(peaks) < 3 or max(peaks.values()) < 1.5 * min(peaks.values()):
        return None
    largest = max(peaks)

    def fit(power: float) -> float:
        sizes = [(size / largest) ** power for size in peaks]
        return statistics.correlation(sizes, list(peaks.values()))

    best = max(_EXPONENTS, key=fit)
    return best if fit(best) > 0.98 and best not in (_EXPONENTS[0], _EXPONENTS[-1]) else None


def size_at(budget: int, points: Points, *, linear: bool) -> float | None:
    """Predict the size whose peak meets the budget, from the largest point and one below it."""
    if not points:
        return None
    size, peak = max(points)
    smaller = [point for point in points if point[0] * _SPREAD <= size]
    if not smaller:
        return None
    last_size, last_peak = max(smaller)
    if peak <= last_peak:
        return None
    power = 1 if linear else exponent(points) or 2
    slope = (peak - last_peak) / (size**power - last_size**power)
    return math.pow(size**power + max(budget - peak, 0) / slope, 1 / power)
