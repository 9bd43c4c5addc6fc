"""Did the need change? The threshold applies to the unrounded edge, judged over processes.

A graph's ops run in one of a few orders, whose needs can lie 25% apart. So every process of one
side is set against every process of the other, and the median of those ratios is the change.
"""

import math
import statistics
from dataclasses import dataclass, replace

from maxbatch.metrics.base import Finding
from maxbatch.profile.growth import explained, growth
from maxbatch.results.format import Cell, Need, Verdict

# How many processes a side has had at each look at the verdict. A baseline has the third.
ROUNDS = 3, 6, 10, 16
# No order of ops has been seen to move an edge by this factor.
BEYOND_NOISE = 1.6
# Shares of all pairs. `unchanged` may have the first beyond the threshold on either side. When
# the processes are spent, it may have the second, and a change must have the third.
FEW, UNDER_HALF, OVER_HALF = 0.3, 0.45, 0.6
# A smaller change in need is not worth explaining.
LEAST_EXPLAINED = 0.02


@dataclass(frozen=True)
class Shift:
    """Of the edge, from one cell to another."""

    change: float
    leaning: Verdict  # by the median alone
    verdict: Verdict  # inconclusive while more processes could settle it
    is_apart: bool  # every process of one side is beyond every one of the other


def _ends(edges: list[float]) -> tuple[float, float]:
    """The worst and the best order, without the rare ones that many processes turn up."""
    rare = max(len(edges) - 2, 0) // 5
    return sorted(edges)[rare], sorted(edges)[-1 - rare]


def shift(before: Cell, after: Cell, threshold: float, *, stored: bool = False) -> Shift | None:
    """None without two needs of one kind. A peak has padding, which allocations lack."""
    old, new = before.need, after.need
    if not (old and new and old.source == new.source):
        return None
    power = min(old.power, new.power)
    olds, news = (
        [max(p.edge(before.budget_bytes), 1e-9) ** power for p in n.processes] for n in (old, new)
    )
    changes = [b / a - 1 for a in olds for b in news]
    change, limit = statistics.median(changes), threshold - 1e-9
    ends = [b / a - 1 for a, b in zip(_ends(olds), _ends(news), strict=True)]
    down = sum(each <= -limit for each in changes) / len(changes)
    up = sum(each >= limit for each in changes) / len(changes)
    # A stored side gets no more processes, so today's must make up for them.
    fewest, count = min(len(olds), len(news)), len(news) if stored else min(len(olds), len(news))
    is_spent, is_steady = count >= ROUNDS[-1], old.is_steady and new.is_steady
    if abs(change) < limit:
        leaning = Verdict.UNCHANGED
        is_clear = max(map(abs, ends)) < limit and (is_steady or count >= ROUNDS[0])
        is_clear |= count >= ROUNDS[1] and max(down, up) <= (UNDER_HALF if is_spent else FEW)
    else:
        leaning = Verdict.REGRESSION if change < 0 else Verdict.IMPROVEMENT
        is_far = all(abs(math.log1p(each)) >= math.log(BEYOND_NOISE) for each in changes)
        enough = is_steady or is_far or count >= ROUNDS[1 if fewest >= ROUNDS[1] else 2]
        is_clear = enough and all(each / math.copysign(limit, change) >= 0.5 for each in ends)
        is_clear |= is_spent and fewest >= ROUNDS[2] and max(down, up) >= OVER_HALF
    verdict = leaning if is_clear else Verdict.INCONCLUSIVE
    # The few processes of a stored side may all have had one order, which today's often has too.
    if not is_clear and is_spent and fewest < ROUNDS[1] and 1 - down - up >= FEW:
        verdict = Verdict.UNCHANGED
    is_apart = min(changes) > 0 or max(changes) < 0
    return Shift(change, leaning, verdict, is_apart)


def by_need(moved: Shift, before: Cell, after: Cell) -> Finding:
    if moved.verdict is not Verdict.INCONCLUSIVE:
        return Finding(moved.verdict)
    counts = [len(cell.need.processes) for cell in (before, after) if cell.need]
    return Finding(
        moved.verdict,
        reason=f"The need varies too much between processes: after {counts[0]} and {counts[1]} of "
        f"them, a change of {moved.change:+.1%} in the edge could still be on either side of the "
        "threshold.",
    )


def compared_size(before: Cell, after: Cell) -> int:
    """Near the smaller edge."""
    cells = before, after
    edges = [c.max or c.need.edge(c.budget_bytes) for c in cells if c.need]
    return max(int(min(edges)) // after.step, 1) * after.step


def _ratio(old: Need, new: Need, size: int) -> float:
    return statistics.median(b.at(size) / a.at(size) for a in old.processes for b in new.processes)


def with_growth(finding: Finding, before: Cell, after: Cell) -> Finding:
    """Adds by how much the need changed, and where."""
    old, new = before.need, after.need
    if not (old and new and old.source == new.source):
        return finding
    size = compared_size(before, after)
    finding = replace(finding, need_size=size, need_change=round(_ratio(old, new, size) - 1, 4))
    # The parts are those of the two typical processes, which must show the change themselves.
    rise, change = new.at(size) - old.at(size), finding.need_change or 0
    is_worth = abs(change) >= (LEAST_EXPLAINED if finding.verdict is Verdict.UNCHANGED else 1e-3)
    if not (before.use and after.use and is_worth and rise * change > 0):
        return finding
    entries = growth(before.use, after.use, size, rise)
    return replace(finding, growth=entries, explained=explained(entries, rise))
