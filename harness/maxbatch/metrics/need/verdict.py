"""Did the need change? The threshold applies to the unrounded edge, judged over processes."""

import itertools
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

from maxbatch.metrics.base import Finding
from maxbatch.profile.growth import explained, growth
from maxbatch.profile.orders import FARTHEST, TOLERANCES, chance_of_lowest, weighed_changes
from maxbatch.results.format import Cell, Line, Need, Verdict

# For each side of a comparison.
LEAST_PROCESSES, BASELINE_PROCESSES, MOST_PROCESSES = 3, 8, 20
# In fewer, two orders that are nearly one can line up with two others by chance.
PROCESSES_OF_A_CHANGE = 5
# The doubt that `unchanged` and a change may be left with, and either once the processes are spent.
DOUBT, DOUBT_OF_A_CHANGE, LAST_DOUBT = 0.002, 0.0007, 0.03
# A figure is still open with this share of the weight of the likeliest.
OPEN = 0.05
# The doubt that a change's size may be left with, and the processes a side that it is worth.
DOUBT_OF_A_FIGURE, PROCESSES_OF_A_FIGURE = 0.003, 14
# A smaller change in need is not worth explaining.
LEAST_EXPLAINED = 0.02


@dataclass(frozen=True)
class Shift:
    """Of the edge, from one cell to another."""

    change: float
    leaning: Verdict  # the likeliest
    verdict: Verdict  # inconclusive while more processes could settle it
    is_apart: bool  # every process of one side is beyond every one of the other
    lines: tuple[Line, Line]  # of two processes that show the change
    worst: float | None  # between each side's worst process, where that tells against `leaning`
    is_rough: bool  # more processes are due for the size of the change, whatever the verdict


def _asks_the_same(old: Need, new: Need, size: float, threshold: float) -> bool:
    """Whether a step makes as many bytes on both sides, which hardly depends on the order."""
    if not (old.asked and new.asked):
        return True
    return abs(new.asked.at(size) - old.asked.at(size)) <= threshold * old.asked.at(size)


def _has_rivals(figure: float, weighed: list[tuple[float, float]], *sides: list[float]) -> bool:
    """Whether a side has shown two orders of ops, and the figure may set one against the other."""
    near = TOLERANCES[1] * max(1, abs(figure) / FARTHEST)
    rivals = sum(weight for change, weight in weighed if abs(change - figure) > near)
    varies = any(max(edges) - min(edges) > near for edges in sides)
    return varies and rivals > DOUBT_OF_A_FIGURE * sum(weight for _, weight in weighed)


def shift(before: Cell, after: Cell, threshold: float, *, stored: bool = False) -> Shift | None:
    """None without two needs of one kind. A peak has padding, which allocations lack."""
    old, new = before.need, after.need
    if not (old and new and old.source == new.source):
        return None
    power = min(old.power, new.power)
    olds, news = ([power * edge for edge in n.log_edges(before.budget_bytes)] for n in (old, new))

    def verdict_on(change: float) -> Verdict:
        if abs(math.expm1(change)) < threshold - 1e-9:
            return Verdict.UNCHANGED
        return Verdict.REGRESSION if change < 0 else Verdict.IMPROVEMENT

    odds = 1 if _asks_the_same(old, new, old.edge(before.budget_bytes), threshold) else 0.05
    weighed = list(weighed_changes(olds, news, odds, is_exact=old.source == "allocations"))
    weights: dict[Verdict, float] = defaultdict(float)
    for change, weight in weighed:
        weights[verdict_on(change)] += weight
    leaning = max(weights, key=weights.__getitem__)
    doubt = 1 - weights[leaning] / sum(weights.values())
    # Of the figures that the processes leave open, the smallest is the one to publish.
    fitting = [each for each in weighed if verdict_on(each[0]) is leaning]
    least = OPEN * max(weight for _, weight in fitting)
    likeliest = min((change for change, weight in fitting if weight >= least), key=abs)
    changes = [b - a for a in olds for b in news]
    gap = max(min(changes), -max(changes))
    if gap >= FARTHEST:
        leaning, doubt = verdict_on(likeliest), 0
    elif old.is_steady and new.is_steady and not any(verdict_on(c).is_change for c in changes):
        likeliest, leaning, doubt = statistics.median(changes), Verdict.UNCHANGED, 0

    def misfit(pair: tuple[int, int]) -> tuple[float, int, float]:
        """Of the pairs that show that change, one that already stands for the cells is best."""
        off = abs(news[pair[1]] - olds[pair[0]] - likeliest)
        standing = old.is_of(old.processes[pair[0]]) + new.is_of(new.processes[pair[1]])
        return max(off, TOLERANCES[0]), -standing, off

    first, second = min(itertools.product(range(len(olds)), range(len(news))), key=misfit)
    # A stored side gets no more processes.
    count = len(news) if stored else min(len(olds), len(news))
    is_spent = count >= MOST_PROCESSES
    allowed = LAST_DOUBT if is_spent else DOUBT_OF_A_CHANGE if leaning.is_change else DOUBT
    is_early = leaning.is_change and count < PROCESSES_OF_A_CHANGE and gap < FARTHEST
    # Two releases need not have the same orders, and training must fit in the worst of them.
    worst = min(news) - min(olds)
    is_torn = (leaning is Verdict.REGRESSION) != (verdict_on(worst) is Verdict.REGRESSION)
    is_torn &= chance_of_lowest(olds, news, likeliest) < LAST_DOUBT
    verdict = leaning if doubt <= allowed and not (is_early or is_torn) else Verdict.INCONCLUSIVE
    may_hide_orders = old.source == "allocations" and not (old.is_steady and new.is_steady)
    is_rough = (may_hide_orders and count < PROCESSES_OF_A_CHANGE) or (
        count < PROCESSES_OF_A_FIGURE and _has_rivals(likeliest, weighed, olds, news)
    )
    return Shift(
        change=math.expm1(news[second] - olds[first]),
        leaning=leaning,
        verdict=verdict,
        is_apart=gap > 0,
        lines=(old.processes[first], new.processes[second]),
        worst=math.expm1(worst) if is_torn else None,
        is_rough=is_rough and leaning.is_change,
    )


def by_need(moved: Shift, before: Cell, after: Cell) -> Finding:
    if moved.verdict is not Verdict.INCONCLUSIVE:
        return Finding(moved.verdict)
    if moved.worst is not None:
        reason = (
            "One side often runs its ops in an order that takes more memory, and the other never "
            f"did. The edge changed by {moved.change:+.1%} between their usual processes, and by "
            f"{moved.worst:+.1%} between their worst."
        )
        return Finding(moved.verdict, reason=reason)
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


def with_growth(finding: Finding, before: Cell, after: Cell, threshold: float) -> Finding:
    """Adds by how much the need changed, and where."""
    old, new = before.need, after.need
    if not (old and new and (moved := shift(before, after, threshold))):
        return finding
    size = compared_size(before, after)
    change = round(moved.lines[1].at(size) / moved.lines[0].at(size) - 1, 4) + 0
    finding = replace(finding, need_size=size, need_change=change)
    # The parts are those of the processes that stand for the cells, which must show it too.
    rise = new.at(size) - old.at(size)
    is_steady = Verdict.UNCHANGED in (finding.verdict, moved.leaning)
    is_worth = abs(change) >= (LEAST_EXPLAINED if is_steady else 1e-3)
    if not (before.use and after.use and is_worth and rise * change > 0):
        return finding
    entries = growth(before.use, after.use, size, rise)
    return replace(finding, growth=entries, explained=explained(entries, rise))
