"""By how much two sets of processes differ, where each process has one of a few orders of ops.

An order gives the same need every time, and orders can lie 25% apart. So a median jumps by that
much when one process falls the other way. A change moves all the orders together, and the change to
believe is the one that lines up the two sides' orders. All figures here are logarithms of edges.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Processes this close have one order. The second is for a meter whose peaks are noisy as well.
TOLERANCES = 0.007, 0.03
# No order has been seen to move an edge by more than this factor.
WIDEST = 1.6
FARTHEST = math.log(WIDEST)


class Order(NamedTuple):
    edge: float
    members: list[int]  # the processes that had it


def orders(edges: Sequence[float], tolerance: float = TOLERANCES[0]) -> list[Order]:
    groups: list[list[int]] = []
    for number in sorted(range(len(edges)), key=edges.__getitem__):
        if not groups or edges[number] - edges[groups[-1][0]] > 2 * tolerance:
            groups.append([])
        groups[-1].append(number)
    return [Order(statistics.median(edges[n] for n in group), group) for group in groups]


def usual(edges: Sequence[float]) -> int:
    """A process with the most common order, or with the best of several."""
    members = max(orders(edges), key=lambda order: (len(order.members), order.edge)).members
    return members[len(members) // 2]


def _support(old: list[Order], new: list[Order], change: float, tolerance: float) -> float:
    """How many times likelier the processes are if each order that lines up is one order.

    The chance that a process has an order is taken to grow with the number that have had it.
    """
    support, left = 1.0, list(new)
    for order in old:
        twin = min(left, key=lambda each: abs(each.edge - order.edge - change), default=None)
        if twin and abs(twin.edge - order.edge - change) <= tolerance:
            left.remove(twin)
            a, b = len(order.members), len(twin.members)
            support *= math.comb(a + b - 2, a - 1) * (a + b - 1) * FARTHEST / (2 * tolerance)
    return support


def _alignments(
    old: list[Order], new: list[Order], tolerance: float
) -> Iterator[tuple[float, float]]:
    """Each shift that lines up any two orders, with its weight."""
    seen: list[float] = []
    pairs = sorted(
        itertools.product(old, new), key=lambda p: -len(p[0].members) * len(p[1].members)
    )
    for change in (b.edge - a.edge for a, b in pairs):
        if all(abs(change - other) > tolerance for other in seen):
            seen.append(change)
            yield change, _support(old, new, change, tolerance) * 2 * tolerance / FARTHEST


def weighed_changes(
    before: Sequence[float], after: Sequence[float], odds_of_none: float, *, is_exact: bool
) -> Iterator[tuple[float, float]]:
    """Each change that might be the true one, with its weight.

    `odds_of_none` are those of no change at all against some change, before any process has run.
    """
    middle, centre = statistics.median(after) - statistics.median(before), before[usual(before)]
    for tolerance in TOLERANCES[:1] if is_exact else TOLERANCES:
        # Larger tensors take the same share more in every order.
        old, new = orders(before, tolerance), orders(after, tolerance)
        yield from ((change, weight / 2) for change, weight in _alignments(old, new, tolerance))
        if abs(middle) < FARTHEST:
            yield 0, _support(old, new, 0, tolerance) * odds_of_none
        # One more tensor takes the same bytes more in every order.
        old, new = (
            orders([-math.exp(centre - e) for e in side], tolerance) for side in (before, after)
        )
        added = _alignments(old, new, tolerance)
        yield from ((-math.log1p(-less), weight / 2) for less, weight in added if less < 1)
    # Or no order has yet been seen on both sides.
    yield from ((middle + FARTHEST * (tenth - 4.5) / 10, 0.1) for tenth in range(10))


def chance_of_lowest(before: Sequence[float], after: Sequence[float], change: float) -> float:
    """That one side alone has so many processes below all the other's, if `change` is all there is.

    It is small where that side has a bad order of ops that the other never takes.
    """
    low, high = sorted([before, [edge - change for edge in after]], key=min)
    below = sum(edge < min(high) - TOLERANCES[1] for edge in low)
    return math.comb(len(low), below) / math.comb(len(low) + len(high), below)
