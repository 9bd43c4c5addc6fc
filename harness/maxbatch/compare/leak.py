"""Did a leak appear, end or change its pace?"""

from maxbatch.compare.conditions import obstacle, unlike_sizes
from maxbatch.compare.finding import Finding
from maxbatch.results.format import Cell, Leak, Verdict


def judge_leak(before: Cell, after: Cell, threshold: float) -> Finding:
    if reason := obstacle(before, after) or unlike_sizes(before.leak, after.leak):
        return Finding(Verdict.NOT_COMPARABLE, reason=reason)
    assert before.leak is not None
    assert after.leak is not None
    for cell, leak in ((before, before.leak), (after, after.leak)):
        if leak.verdict == "inconclusive":
            return Finding(Verdict.INCONCLUSIVE, reason=f"It is not known whether {cell.id} leaks.")
    if _worse(after.leak, before.leak, threshold):
        return Finding(Verdict.REGRESSION)
    if _worse(before.leak, after.leak, threshold):
        return Finding(Verdict.IMPROVEMENT)
    return Finding(Verdict.UNCHANGED)


def _worse(one: Leak, other: Leak, threshold: float) -> bool:
    """Where both leak, the slowest stretch of one must outpace the fastest of the other."""
    if one.verdict != "leak":
        return False
    return other.verdict == "none" or (one.low or 0) >= (other.high or 0) * (1 + threshold)
