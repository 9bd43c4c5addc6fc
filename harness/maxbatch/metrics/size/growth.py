"""How peak memory grows with the size: a fixed part plus a power."""

import math
import statistics
from collections.abc import Sequence

from maxbatch.results.format import Cell

Points = Sequence[tuple[int, int]]

_EXPONENTS = [step / 20 for step in range(10, 161)]
_MISFIT = 0.15
# Two sizes closer than this ratio differ more by the allocator's padding than by their need.
_SPREAD = 1.5
# A peak of this share of the budget was padded to it, and shows nothing of the need.
_FILLED = 0.95


def exponent(points: Points) -> float | None:
    """The `p` for which `a + b * size**p` fits best, or None when the points cannot tell.

    Errors are relative. Otherwise the peaks at the edge, which have the most padding, would decide.
    """
    peaks = {size: peak for size, peak in points if peak > 0}
    if len(peaks) < 3 or max(peaks.values()) < 1.5 * min(peaks.values()):
        return None
    largest = max(peaks)

    def error(power: float) -> float:
        # Divided through by the peak, the curve is a*u + b*v = 1: two-term least squares.
        rows = [(1 / peak, (size / largest) ** power / peak) for size, peak in peaks.items()]
        uu, uv, vv = (sum(row[i] * row[j] for row in rows) for i, j in ((0, 0), (0, 1), (1, 1)))
        u1, v1 = map(sum, zip(*rows, strict=True))
        determinant = uu * vv - uv * uv
        if determinant <= 0:
            return math.inf
        a, b = (u1 * vv - v1 * uv) / determinant, (v1 * uu - u1 * uv) / determinant
        return statistics.fmean((a * u + b * v - 1) ** 2 for u, v in rows) if b > 0 else math.inf

    best = min(_EXPONENTS, key=error)
    trusted = math.sqrt(error(best)) < _MISFIT and best not in (_EXPONENTS[0], _EXPONENTS[-1])
    return best if trusted else None


def size_at(budget: int, points: Points, *, linear: bool) -> float | None:
    """Predict the size whose peak meets the budget. None where the peaks do not rise."""
    if not points:
        return None
    largest = max(points)[0]
    near = [point for point in points if point[0] * _SPREAD > largest]
    far = [point for point in points if point[0] * _SPREAD <= largest]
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


def split(points: Points) -> tuple[float, float] | None:
    """A fixed part and a part for each unit of size, by medians, which padded peaks do not move."""
    lowest = dict(sorted(points, reverse=True))
    slopes = [
        (lowest[large] - lowest[small]) / (large - small)
        for small in lowest
        for large in lowest
        if small * _SPREAD <= large
    ]
    if not slopes or (slope := statistics.median_low(slopes)) <= 0:
        return None
    return max(min(peak - slope * size for size, peak in sorted(lowest.items())[:2]), 0), slope


def memory_parts(cell: Cell) -> tuple[float, float] | None:
    """The fixed bytes and the bytes a sample."""
    trials = [t for t in cell.trials if t.purpose in ("search", "witness")]
    peaks = [(t.size, peak) for t in trials if (peak := t.need_bytes(cell.device))]
    telling = [(size, peak) for size, peak in peaks if peak < _FILLED * cell.budget_bytes]
    return (split(telling) or split(peaks)) if cell.search == "batch" else None
