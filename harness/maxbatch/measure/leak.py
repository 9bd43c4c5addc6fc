"""Tells a leak from warm-up, a plateau and a collector's sawtooth.

Slope cannot: all three have one. A leak is a floor that keeps rising, at an even pace, to the end.
"""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from maxbatch.results.format import LeakVerdict
from maxbatch.units import MIB

# A leak grows by at least this much after warm-up. Caches and garbage commonly reach half of it.
FLOOR = 16 * MIB
# Memory is quiet when it rises by no more than the larger of these in the last third of the run.
QUIET = MIB
QUIET_PER_STEP = 1024
LEAST_SAMPLES = 8
# The floor is read at these shares of the run. What comes before the first is warm-up.
_MARKS = (0.25, 0.49, 0.73, 0.97)
_LAST_THIRD = 2 / 3
_EVEN_PACE = 0.5


@dataclass(frozen=True)
class Trend:
    verdict: LeakVerdict
    rate: float | None = None  # bytes for each unit of `at`
    low: float | None = None  # the slowest and the fastest part
    high: float | None = None


def trend(at: Sequence[float], memory: Sequence[int]) -> Trend:
    """`at` counts steps, or seconds for a command."""
    if len(at) < LEAST_SAMPLES:
        return Trend("inconclusive")
    starts = sorted({next(i for i, x in enumerate(at) if x >= mark * at[-1]) for mark in _MARKS})
    if len(starts) < len(_MARKS):
        return Trend("inconclusive")
    floors = [(at[start], min(memory[start:])) for start in starts]
    rates = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.pairwise(floors)]
    growth = floors[-1][1] - floors[0][1]
    rate = growth / (floors[-1][0] - floors[0][0])
    verdict: LeakVerdict = "inconclusive"
    if growth >= FLOOR and min(rates) >= _EVEN_PACE * rate:
        verdict = "leak"
    elif _is_quiet(at[starts[0] :], memory[starts[0] :]):
        verdict = "none"
    return Trend(verdict, rate, min(rates), max(rates))


def _is_quiet(at: Sequence[float], memory: Sequence[int]) -> bool:
    """A sawtooth passes once its teeth are no higher than those before."""
    cut = max(1, next(i for i, x in enumerate(at) if x >= _LAST_THIRD * at[-1]))
    allowed = min(max(QUIET, QUIET_PER_STEP * (at[-1] - at[cut - 1])), FLOOR / 2)
    return max(memory[cut:]) - max(memory[:cut]) <= allowed


def agree(trends: Sequence[Trend]) -> Trend:
    """Several processes give a verdict only together."""
    verdicts = {each.verdict for each in trends}
    rates = [each.rate for each in trends if each.rate is not None]
    parts = [part for each in trends for part in (each.low, each.high) if part is not None]
    verdict = verdicts.pop() if len(verdicts) == 1 else "inconclusive"
    if not rates:
        return Trend(verdict)
    return Trend(verdict, statistics.median(rates), min(parts), max(parts))
