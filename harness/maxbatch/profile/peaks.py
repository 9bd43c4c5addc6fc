"""How peak memory grows with the size: a fixed part plus a power."""

import math
import statistics
from collections.abc import Sequence

Points = Sequence[tuple[int, int]]

_EXPONENTS = [step / 20 for step in range(10, 161)]
_MISFIT = 0.15
# Resident memory is read to only some 256 KiB, so an error is weighed against at least this much.
_LEAST_SCALE = 4 * 2**20
# Two sizes closer than this ratio differ more by the allocator's padding than by their need.
SPREAD = 1.5
# Fragmentation puts a pool's edge at about this share of the size whose peak would meet the budget.
POOL_SHARE = 0.92


def exponent(points: Points) -> float | None:
    """The `p` for which `a + b * size**p` fits best, or None when the points cannot tell.

    Errors are relative. Otherwise the peaks at the edge, which have the most padding, would decide.
    """
    peaks = {size: peak for size, peak in points if peak > 0}
    if len(peaks) < 3 or max(peaks.values()) < 1.5 * min(peaks.values()):
        return None
    largest = max(peaks)
    scales = {size: max(peak, _LEAST_SCALE) for size, peak in peaks.items()}

    def error(power: float) -> float:
        # Divided through by its scale, each point is a*u + b*v = y: two-term least squares.
        rows = [
            (1 / s, (size / largest) ** power / s, peaks[size] / s) for size, s in scales.items()
        ]
        products = (0, 0), (0, 1), (1, 1), (0, 2), (1, 2)
        uu, uv, vv, uy, vy = (sum(row[i] * row[j] for row in rows) for i, j in products)
        determinant = uu * vv - uv * uv
        if determinant <= 0:
            return math.inf
        a, b = (uy * vv - vy * uv) / determinant, (vy * uu - uy * uv) / determinant
        return statistics.fmean((a * u + b * v - y) ** 2 for u, v, y in rows) if b > 0 else math.inf

    best = min(_EXPONENTS, key=error)
    trusted = math.sqrt(error(best)) < _MISFIT and best not in (_EXPONENTS[0], _EXPONENTS[-1])
    return best if trusted else None


def size_at(budget: int, points: Points, *, linear: bool) -> float | None:
    """Predict the size whose peak meets the budget. None where the peaks do not rise."""
    if not points:
        return None
    largest = max(points)[0]
    near = [point for point in points if point[0] * SPREAD > largest]
    far = [point for point in points if point[0] * SPREAD <= largest]
    if not far:
        return None
    power = 1 if linear else exponent(points) or 2

    def rise(start: tuple[int, int], end: tuple[int, int]) -> float:
        return (end[1] - start[1]) / (math.pow(end[0], power) - math.pow(start[0], power))

    # Padding only ever adds to a peak, so of several that are close the lowest slope is truest.
    best = min(near, key=lambda point: rise(max(far), point))
    # Padding in the far one would flatten that slope, which in truth does not fall with size.
    slope = max(rise(max(far), best), rise(min(far), best))
    if slope <= 0:
        return None
    return math.pow(best[0] ** power + max(budget - best[1], 0) / slope, 1 / power)
