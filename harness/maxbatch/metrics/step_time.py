"""Times steps, with compared sides taking turns. The statistics are pytest-benchmark's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from maxbatch.metrics import base
from maxbatch.metrics.base import Attempt, Finding, Group, Metric, Order, Subject
from maxbatch.results.format import Cell, Comparison, Outcome, Timing, Trial, Verdict
from maxbatch.units import show_duration

# A round is one new process a side. More are run, this many at a time, while there is no verdict.
ROUNDS, MOST_ROUNDS = 6, 18


def stats(values: Iterable[float]) -> Any:
    from pytest_benchmark.stats import Stats  # slow to load, and most sweeps time nothing

    found = Stats()
    for value in values:
        found.update(value)
    return found


def _all_timed(cell: Cell) -> list[Trial]:
    size = cell.time.size if cell.time else None
    return [trial for trial in cell.trials if (trial.purpose, trial.size) == ("time", size)]


def _timed(cell: Cell, partner: Cell) -> list[Trial]:
    return [trial for trial in _all_timed(cell) if trial.partner == partner.measurement_id]


def _failure(trials: Iterable[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.outcome is not Outcome.FIT), None)


def _changes(before: Sequence[Trial], after: Sequence[Trial]) -> list[float]:
    return [
        stats(b / a - 1 for a, b in zip(one.step_seconds, other.step_seconds, strict=False)).median
        for one, other in zip(before, after, strict=False)
        if one.step_seconds and other.step_seconds
    ]


def timed_change(before: Cell, after: Cell) -> float | None:
    """The median over their rounds, however few."""
    changes = _changes(_timed(before, after), _timed(after, before))
    return float(stats(changes).median) if changes else None


def judge_rounds(changes: Sequence[float], threshold: float) -> Finding:
    """Each change is between two neighbouring processes, so the machine's drift cancels."""
    if len(changes) < ROUNDS:
        return Finding(Verdict.INCONCLUSIVE, reason="Too few processes were timed.")
    found = stats(changes)
    # Few rounds must all agree. Of many, three quarters do, so that one hiccup hides nothing.
    low, high = (found.min, found.max) if len(changes) < 2 * ROUNDS else (found.q1, found.q3)
    if low >= threshold:
        return Finding(Verdict.REGRESSION, found.median)
    if high <= -threshold:
        return Finding(Verdict.IMPROVEMENT, found.median)
    if abs(found.median) < threshold and max(-found.q1, found.q3) < 2 * threshold:
        return Finding(Verdict.UNCHANGED, found.median)
    reason = (
        f"Over {len(changes)} rounds, the middle half of the changes ran from "
        f"{found.q1:+.0%} to {found.q3:+.0%}."
    )
    return Finding(Verdict.INCONCLUSIVE, found.median, reason=reason)


def _round(before: Subject, after: Subject, threshold: float, least: int, most: int) -> list[Order]:
    """Each round starts with the other side, so that neither always follows the other."""
    old, new = before.cell, after.cell
    sides = _timed(old, new), _timed(new, old)
    if base.mismatch_reason(old, new) or base.size_mismatch(old.time, new.time) or not new.time:
        return []
    if not (before.can_run and after.can_run) or _failure([*sides[0], *sides[1]]):
        return []
    done = min(map(len, sides))
    undecided = judge_rounds(_changes(*sides), threshold).verdict is Verdict.INCONCLUSIVE
    if not (done % least or (undecided and done < most)):
        return []
    orders = [
        (side, Attempt(new.time.size, "time", done + 1, partner=other.measurement_id))
        for side, other, trials in ((before, new, sides[0]), (after, old, sides[1]))
        if len(trials) == done
    ]
    return orders[::-1] if done % 2 else orders


class StepTime(Metric):
    name, loop, runs_alone, axis = "time", "time_steps", True, (", ms", 1000)
    rounds, most_rounds = ROUNDS, MOST_ROUNDS

    def comparing_trials(self, group: Group) -> list[Order]:
        if any(subject.running for subject in group.subjects):
            return []
        for before, after in group.pairs:
            if orders := _round(before, after, group.threshold, self.rounds, self.most_rounds):
                return orders
        for subject in group.subjects:
            time, trials = subject.cell.time, _all_timed(subject.cell)
            can_run = subject.can_run and not subject.is_stored
            if time and can_run and len(trials) < self.rounds and not _failure(trials):
                return [(subject, Attempt(time.size, "time", len(trials) + 1))]
        return []

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        if not (size := base.common_size(subject, group, self.name)):
            return {"time": None}
        cell, timing = subject.cell, Timing(size=size)
        trials = [t for t in cell.trials if t.purpose == "time" and t.size == size]
        if failure := _failure(trials):
            timing.reason = f"At {cell.search} {size}: {failure.message}"
        elif trials:
            found = stats(seconds for trial in trials for seconds in trial.step_seconds)
            timing.median, timing.q1, timing.q3 = found.median, found.q1, found.q3
            timing.processes = len(trials)
        is_over = failure or len(trials) >= self.rounds
        return {"time": timing} | (
            base.unsearched_status(subject, timing.reason) if is_over else {}
        )

    def judge(self, before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
        """A baseline's environment runs today's code, so those rounds cannot see a slower edit."""
        if reason := base.size_mismatch(before.time, after.time):
            return Finding(Verdict.NOT_COMPARABLE, reason=reason)
        sides = _timed(before, after), _timed(after, before)
        then = [t for t in _all_timed(before) if t.partner != after.measurement_id]
        for cell, trials in ((before, then if stored else sides[0]), (after, _all_timed(after))):
            if trial := _failure(trials):
                reason = f"{cell.id} could not be timed at {trial.size}: {trial.outcome}."
                return Finding(Verdict.NOT_COMPARABLE, reason=reason)
        changes = _changes(*sides)
        found = judge_rounds(changes, threshold)
        if stored and (before.model_hash != after.model_hash or len(changes) < ROUNDS):
            apart = judge_rounds(_changes(then, _all_timed(after)), threshold)
            is_hidden = apart.verdict is Verdict.REGRESSION and found.verdict is not apart.verdict
            if is_hidden or len(changes) < ROUNDS:
                return replace(apart, reason=apart.reason or base.STORED_TRIALS_STAND)
        return found

    def title(self, cell: Cell) -> str:
        return "step time"

    def number(self, cell: Cell) -> float | None:
        return cell.time.median if cell.time else None

    def show(self, number: float) -> str:
        return show_duration(number)

    def label(self, cell: Cell) -> str:
        return show_duration(median) if (median := self.number(cell)) else "not timed"

    def sentence(self, cell: Cell) -> str:
        time = cell.time
        if time is None or not (time.median and time.q1 and time.q3):
            return f"not timed: {time.reason if time else ''}".removesuffix(": ")
        text = (
            f"{'a run' if cell.command else 'a step'} at {cell.search} {time.size} takes "
            f"{self.label(cell)} (quartiles {show_duration(time.q1)} to {show_duration(time.q3)}, "
            f"in {time.processes} process{'es' * (time.processes > 1)})"
        )
        batch = time.size if cell.search == "batch" else cell.params.get("batch")
        if batch and not cell.command:  # a command runs an unknown number of steps
            text += f", {float(f'{batch / time.median:.3g}'):,.10g} samples a second"
        return text

    def support(self, comparison: Comparison, before: Cell, after: Cell, old: str, new: str) -> str:
        if comparison.reason:
            return f"It held over {len(_all_timed(after))} new processes."
        rounds = len(_timed(after, before))
        has_others = any(len(_all_timed(cell)) > rounds for cell in (before, after))
        own = " Both times here are from those processes alone." * has_others
        return f"It held over {rounds} new processes a side, taking turns.{own}"

    def side_value(self, comparison: Comparison, cell: Cell, other: Cell) -> str:
        """Of this pair's own rounds, where the verdict rests on those."""
        seconds = [each for trial in _timed(cell, other) for each in trial.step_seconds]
        return self.label(cell) if comparison.reason else show_duration(stats(seconds).median)
