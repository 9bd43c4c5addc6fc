"""Tells a leak from garbage that waits for the collector, and from a cache that levels off.

Three processes show what a user would meet. Where memory piles up in them, a fourth runs as many
steps and collects its garbage. What it still gains is no garbage, and it counts what that is.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from maxbatch.metrics import base, leak_text
from maxbatch.metrics.base import Attempt, Finding, Group, Metric, Subject, leading_number
from maxbatch.results.format import (
    Cell,
    Comparison,
    Leak,
    LeakVerdict,
    Outcome,
    Samples,
    Trial,
    Verdict,
)
from maxbatch.units import show_bytes
from maxbatch.worker import floor

# A command is followed from outside, by the rule that a worker follows itself by.
follow_until = floor.follow_until
PROCESSES = 3
# Of the steps after which the budget was gone, the share that leaves room to count what is held.
_SHORT_OF_THE_END = 0.75
# A count sees at least this share of the memory that garbage takes.
_COUNTED_SHARE = 0.25
_WORST_FIRST: list[LeakVerdict] = ["leak", "inconclusive", "garbage", "none"]

Memory = Literal["resident", "device"]
_MEMORIES: tuple[Memory, ...] = "device", "resident"


@dataclass(frozen=True)
class Growth:
    verdict: LeakVerdict
    rate: float = 0  # bytes for each unit of `at`
    low: float | None = None  # the slowest and the fastest part
    high: float | None = None
    height: float = 0  # to which memory piled up
    is_rising: bool = False  # a process was not level at its end


def growth(at: Sequence[float], memory: Sequence[int], *, went_on: bool = False) -> Growth:
    """A process that `went_on` as long as it might needs no great rise, only an even one."""
    if not (course := floor.course_of(at, memory)):
        return Growth("inconclusive")
    leaks = course.keeps_rising if went_on else course.is_plain_leak
    verdict: LeakVerdict = "leak" if leaks else "none" if course.is_quiet else "inconclusive"
    rates = course.rate, min(course.rates), max(course.rates)
    return Growth(verdict, *rates, floor.piled_up(at, memory), verdict != "none")


def agree(growths: Sequence[Growth]) -> Growth:
    """Several processes give a verdict only together."""
    verdicts = {each.verdict for each in growths}
    verdict = verdicts.pop() if len(verdicts) == 1 else "inconclusive"
    if not (read := [each for each in growths if each.low is not None]):
        return Growth(verdict)
    return Growth(
        verdict,
        statistics.median(each.rate for each in read),
        min(each.low or 0 for each in read),
        max(each.high or 0 for each in read),
        statistics.median(each.height for each in read),
        any(each.is_rising for each in read),
    )


def less_garbage(plain: Growth, collected: Growth, counted: float | None) -> Growth:
    """The verdict of the plain processes, in the light of the one that collects.

    That one `counted` so many bytes of garbage for as many steps, if it lived to count.
    """
    if collected.low is None:
        return plain if plain.verdict == "none" else replace(plain, verdict="inconclusive")
    if collected.height < floor.LEAK_BYTES and collected.rate < floor.EVEN_PACE * plain.rate:
        # Much garbage frays the heap, so a slight rise beside it is no evidence of a leak.
        collected = replace(collected, verdict="none")
    if collected.verdict == "leak":
        if plain.verdict == "leak" and collected.rate >= floor.FULL_PACE * plain.rate:
            return plain
        is_borne_out = plain.rate >= floor.EVEN_PACE * collected.rate
        return collected if is_borne_out else replace(plain, verdict="inconclusive")
    if plain.verdict == "leak" and collected.rate >= floor.EVEN_PACE * plain.rate:
        return plain
    freed, is_level = plain.height - collected.height, plain.verdict == "none"
    if is_level:
        return replace(plain, verdict="garbage") if freed >= floor.LEAK_BYTES else plain
    if freed < floor.LEAK_BYTES and (counted is None or counted < _COUNTED_SHARE * freed):
        # A slow leak may only have filled the room that the first collection made.
        return replace(plain, verdict="inconclusive") if counted is None else plain
    is_garbage = collected.verdict == "none" and freed >= max(plain.height / 2, floor.QUIET_BYTES)
    return replace(plain, verdict="garbage" if is_garbage else "inconclusive")


def _samples(trials: Sequence[Trial]) -> list[Samples]:
    return [trial.samples or Samples() for trial in trials]


def _growths(cell: Cell, trials: Sequence[Trial]) -> dict[Memory, Growth]:
    """Of each memory that was read. A command's garbage cannot be told, so it must rise plainly."""
    runs, went_on = _samples(trials), not cell.command
    return {
        memory: agree([growth(run.at, getattr(run, memory), went_on=went_on) for run in runs])
        for memory in _MEMORIES
        if memory == "resident" or all(run.device for run in runs)
    }


def _examination(cell: Cell, plain: Sequence[Trial]) -> Attempt | None:
    """The process that collects, where the others have left anything for it to explain."""
    runs = _samples(plain)
    if cell.command or any(len(run.at) < floor.LEAST_SAMPLES for run in runs):
        return None
    found = _growths(cell, plain).values()
    is_level = all(each.verdict == "none" for each in found)
    if is_level and all(each.height < floor.LEAK_BYTES for each in found):
        return None
    steps = statistics.median(run.at[-1] for run in runs)
    if any(trial.outcome is not Outcome.FIT for trial in plain):
        steps = max(steps * _SHORT_OF_THE_END, floor.LEAST_SAMPLES)
    attempt = Attempt(plain[0].size, "leak", PROCESSES + 1, steps=round(steps))
    return attempt._replace(collects=True, counts_early=is_level)


def conclude(cell: Cell, trials: Sequence[Trial]) -> Leak:
    plain = [trial for trial in trials if not trial.collects]
    examined = next((trial for trial in trials if trial.collects), None)
    leak, runs = Leak(verdict="inconclusive", size=plain[0].size), _samples(plain)
    for trial, run in zip(plain, runs, strict=True):
        if trial.outcome is not Outcome.FIT and len(run.at) < floor.LEAST_SAMPLES:
            leak.reason = f"At {cell.search} {trial.size}: {trial.message}"
            return leak
    growths = _growths(cell, plain)
    if examined:
        collected = _growths(cell, [examined])
        garbage = sum(p.bytes for p in examined.piles if (p.fate, p.by) == ("garbage", "type"))
        counted = garbage * runs[0].at[-1] if examined.piles else None
        growths = {
            memory: less_garbage(each, collected.get(memory, agree([])), counted)
            for memory, each in growths.items()
        }
    # The worse of the two memories speaks. On a CPU a leak in the pool shows in both.
    leak.memory, found = min(growths.items(), key=lambda item: _rank(*item))
    leak.verdict, leak.low, leak.high = found.verdict, found.low, found.high
    if found.low is not None and cell.command:
        leak.bytes_per_second = found.rate
    elif found.low is not None:
        leak.bytes_per_step, leak.piled_bytes = found.rate, round(found.height)
    leak.is_rising = found.is_rising
    died = [run.at[-1] for run, t in zip(runs, plain, strict=True) if t.outcome is Outcome.OOM]
    leak.ran_out_at = math.ceil(statistics.median(died)) + (not cell.command) if died else None
    if found.verdict == "leak" and (leak.memory == "device" or cell.device == "cpu"):
        leak.exhausted_at = leak.ran_out_at or _exhausted_at(cell, plain, leak, found)
    if doubt := _doubt(cell, leak, plain, examined):
        leak.verdict, leak.reason = "inconclusive", doubt
    fate = "garbage" if leak.verdict == "garbage" else "kept"
    leak.piles = [pile for pile in examined.piles if pile.fate == fate] if examined else []
    return leak


def _rank(memory: Memory, found: Growth) -> tuple[int, bool, float]:
    is_pools_leak = (memory, found.verdict) == ("device", "leak")
    return (
        _WORST_FIRST.index(found.verdict),
        not is_pools_leak,
        -found.height - (memory != "device"),
    )


def _doubt(cell: Cell, leak: Leak, plain: Sequence[Trial], examined: Trial | None) -> str:
    """Why there is no verdict, where the samples alone do not say."""
    if leak.verdict == "inconclusive" and examined and examined.outcome is not Outcome.FIT:
        return f"The process that collects garbage failed: {examined.message}"
    if leak.verdict in ("leak", "inconclusive"):
        return ""
    explained = (Outcome.FIT, Outcome.OOM) if leak.verdict == "garbage" else (Outcome.FIT,)
    if any(trial.outcome not in explained for trial in plain):
        return "Nothing leaked, yet a process ended early."
    if cell.device == "gpu" and not all(run.device for run in _samples(plain)):
        return "Its use of the GPU's pool cannot be read."
    return ""


def _exhausted_at(cell: Cell, trials: Sequence[Trial], leak: Leak, found: Growth) -> int | None:
    """The budget is gone when the peak within a step, not the level between steps, meets it."""
    ends = []
    for trial in trials:
        peak = trial.peak_bytes if leak.memory == "device" else trial.resident_bytes
        if trial.samples and peak is not None and found.rate:
            ends.append(trial.samples.at[-1] + (cell.budget_bytes - peak) / found.rate)
    end = round(statistics.median(ends)) if ends else 0
    return end if end > 0 else None


@dataclass(frozen=True)
class _Side:
    """One cell of a comparison."""

    cell: Cell
    leak: Leak

    @property
    def is_rising(self) -> bool:
        return self.leak.verdict == "leak" or self.leak.is_rising

    @property
    def runs(self) -> list[Samples]:
        return [] if self.cell.command else self.cell.leak_samples()

    @property
    def steps(self) -> float:
        """That all its processes ran."""
        return min((run.at[-1] for run in self.runs), default=0)

    def heights(self, memory: Memory, until: float, *, is_whole: bool) -> list[tuple[float, float]]:
        """For each process: how far memory piled up apart from a leak, and its top level.

        The leak is in the top level only where that `is_whole`.
        """
        found = []
        for run in self.runs:
            levels = getattr(run, memory)
            if rows := [row for row in zip(run.at, levels, strict=False) if row[0] <= until]:
                rate = growth(run.at, levels).rate if self.leak.verdict == "leak" else 0
                rest = [level - rate * at for at, level in rows]
                top = max(level for _, level in rows) if is_whole else max(rest)
                found.append((floor.piled_up(run.at, rest), top))
        return found


def _piles_higher(one: _Side, other: _Side, threshold: float, *, surely: bool) -> bool:
    """Whether more piles up, and to a higher level: memory that is only taken later is no loss.

    `surely` asks that of every process, and otherwise it is asked of the medians.
    """
    # The height of garbage that was still rising goes by the number of steps.
    is_open = other.is_rising and other.leak.verdict == "garbage"
    until = min(one.steps, other.steps) if is_open else math.inf
    is_whole = not one.leak.verdict == other.leak.verdict == "leak"
    for memory in _MEMORIES:
        ours, theirs = (side.heights(memory, until, is_whole=is_whole) for side in (one, other))
        if ours and theirs:
            least = max(floor.LEAK_BYTES, threshold * max(top for _, top in theirs))
            pairs = zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True)
            gaps = (
                min(a) - max(b) if surely else statistics.median(a) - statistics.median(b)
                for a, b in pairs
            )
            if min(gaps) >= least:
                return True
    return False


def _is_worse(one: _Side, other: _Side, threshold: float) -> bool:
    """Where both keep rising, the slowest stretch of one must outpace the fastest of the other."""
    outpaces = (one.leak.low or 0) >= (other.leak.high or 0) * (1 + threshold)
    ran_out = bool(one.leak.ran_out_at) and not other.leak.ran_out_at
    lasts = not other.is_rising or other.steps > one.steps
    return (
        (one.leak.verdict == "leak" and other.leak.verdict != "leak")
        or (one.is_rising and other.is_rising and outpaces)
        or (one.leak.verdict == "garbage" and ran_out and lasts)
        or _piles_higher(one, other, threshold, surely=True)
    )


class LeakRate(Metric):
    name, loop, follows_memory, axis = "leak", "follow_memory", True, (", KiB", 1 / 1024)

    def _state(self, subject: Subject, group: Group) -> tuple[list[Trial], Attempt | None]:
        """The trials so far, and the next if one is due."""
        size = base.common_size(subject, group, self.name)
        trials = [trial for trial in subject.cell.trials_for("leak") if trial.size == size]
        if not size or any(trial.collects or not trial.samples for trial in trials):
            return trials, None
        if len(trials) < PROCESSES:
            return trials, Attempt(size, "leak", len(trials) + 1)
        return trials, _examination(subject.cell, trials)

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        due = None if subject.running else self._state(subject, group)[1]
        return [due] if due else []

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        trials, due = self._state(subject, group)
        if due or not trials:
            return {"leak": None}
        leak = conclude(subject.cell, trials)
        return {"leak": leak} | base.unsearched_status(
            subject, "" if trials[0].samples else leak.reason
        )

    def judge(self, before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
        """A loss of one kind is a regression, whatever is gained of another."""
        if (reason := base.size_mismatch(before.leak, after.leak)) or not (
            before.leak and after.leak
        ):
            return Finding(Verdict.NOT_COMPARABLE, reason=reason or "")
        old, new = _Side(before, before.leak), _Side(after, after.leak)
        for side in (old, new):
            if side.leak.verdict == "inconclusive":
                reason = f"It is not known whether {side.cell.id} leaks."
                return Finding(Verdict.INCONCLUSIVE, reason=reason)
        if _is_worse(new, old, threshold):
            return Finding(Verdict.REGRESSION)
        if new.is_rising and not old.is_rising:
            reason = f"It is not known how high the garbage of {after.id} gets."
            return Finding(Verdict.INCONCLUSIVE, reason=reason)
        if _piles_higher(new, old, threshold, surely=False):
            reason = f"More piles up in {after.id}, but not in every process."
            return Finding(Verdict.INCONCLUSIVE, reason=reason)
        return Finding(Verdict.IMPROVEMENT if _is_worse(old, new, threshold) else Verdict.UNCHANGED)

    def title(self, cell: Cell) -> str:
        return "leftover memory" if leak_text.is_leftover(cell.leak) else "leak"

    def number(self, cell: Cell) -> float | None:
        if not cell.leak or cell.leak.verdict == "inconclusive":
            return None
        return cell.leak.rate if cell.leak.verdict == "leak" else 0

    def show(self, number: float) -> str:
        return show_bytes(number)

    def label(self, cell: Cell) -> str:
        return leak_text.label(cell)

    def sentence(self, cell: Cell) -> str:
        return leak_text.sentence(cell)

    def support(self, comparison: Comparison, before: Cell, after: Cell, old: str, new: str) -> str:
        worse, name = (after, new) if comparison.verdict is Verdict.REGRESSION else (before, old)
        agreed, piles = super().support(comparison, before, after, old, new), leak_text.piles(worse)
        return f"{agreed} In {name}, {piles}." if piles else agreed

    def side_value(self, comparison: object, cell: Cell, other: Cell) -> str:
        return leak_text.amount(cell)

    def script_confirms(self, before: str, after: str, cell: Cell, threshold: float) -> bool:
        """A script prints a pace, or the height of a pile that has stopped growing."""
        (old_rate, old_height), (rate, height) = map(_printed, (before, after))
        leak = cell.leak or Leak(verdict="inconclusive", size=0)
        is_faster = rate > old_rate * (1 + threshold) and rate > leak.rate / 2
        if leak.verdict == "leak":
            return is_faster
        return (leak.is_rising and is_faster) or height - old_height >= floor.LEAK_BYTES / 2


def _printed(result: str) -> tuple[float, float]:
    if result.startswith("out of memory"):
        return math.inf, math.inf
    number = leading_number(result)
    return (0, number) if result.endswith("piled up") else (number, 0 * number)
