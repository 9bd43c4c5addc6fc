"""Which trials a bracket and its verdicts need next, given those that are done and running.

The pool sleeps 10 s before it reports an OOM. A trial that has fallen asleep is presumed to be one
until it says otherwise, and only real outcomes are recorded.
"""

from maxbatch.metrics.base import (
    Attempt,
    Group,
    Order,
    Subject,
    mismatch_reason,
    why_not_comparable,
)
from maxbatch.metrics.size.growth import memory_parts
from maxbatch.metrics.size.search import Reading, Space, bounds, next_size
from maxbatch.metrics.size.verdict import WITNESS_RUNS, claim, is_unchanged
from maxbatch.results.format import Cell, Outcome, Trial

# Near an edge, a size can fit by luck. A steady search counts a fit within this share of a failure
# only once it has fitted this many times.
CLOSE, STEADY_FITS = 0.8, 3
# A baseline cannot be narrowed later, so its bracket is at most this share of the threshold wide.
BASELINE_WIDTH = 0.1


def space_of(subject: Subject, group: Group) -> Space:
    model, like = subject.model, subject.like
    alike = like and not mismatch_reason(like, subject.cell)
    return Space(
        budget=subject.cell.budget_bytes,
        limit=model.limit,
        step=model.step,
        resolution=group.resolution,
        linear=model.search == "batch",
        require=model.require,
        expected=(like.max, like.first_oom)
        if like and alike and like.max and like.first_oom
        else None,
    )


def _skipping_misled(cell: Cell) -> bool:
    """Whether a size that failed without the pool's wait has fitted with it."""
    trials = cell.trials_for("search")
    failed = {t.size for t in trials if t.skip_allocator_retry and t.outcome is not Outcome.FIT}
    return any(trial.outcome is Outcome.FIT and trial.size in failed for trial in trials)


def counted_trials(cell: Cell, space: Space) -> dict[int, Trial]:
    """The one that counts at each size: a failure before a fit, and one that had the wait first."""
    misled = _skipping_misled(cell)
    trials = [
        trial
        for trial in cell.trials_for("search")
        if trial.size <= space.top
        and not (misled and trial.skip_allocator_retry and trial.outcome is not Outcome.FIT)
    ]
    trials.sort(key=lambda t: (t.outcome is not Outcome.FIT, not t.skip_allocator_retry))
    return {trial.size: trial for trial in trials}


def readings_of(cell: Cell, space: Space) -> list[Reading]:
    return [
        Reading(t.size, t.outcome, t.need_bytes(cell.device), t.before_build)
        for t in counted_trials(cell, space).values()
    ]


def _repeats(cell: Cell, size: int) -> list[Attempt]:
    """The seeds with which a size has yet to be tried before it is steady."""
    done = {trial.seed or 0 for trial in cell.trials_for("search") if trial.size == size}
    return [Attempt(size, seed=seed) for seed in range(STEADY_FITS) if seed not in done]


def search_trials(subject: Subject, space: Space, asleep: set[Attempt]) -> list[Attempt]:
    """Empty once the bracket is closed, if those `asleep` all run out of memory."""
    cell = subject.cell
    readings = readings_of(cell, space)
    failed = {reading.size for reading in readings if reading.outcome is not Outcome.FIT}
    presumed = {attempt.size for attempt in asleep} - failed
    readings = [reading for reading in readings if reading.size not in presumed]
    readings += [Reading(size, Outcome.OOM) for size in presumed]
    low, high = bounds(readings)
    size = next_size(readings, space)
    is_steady = any(trial.seed for trial in cell.trials_for("search"))
    decisive = is_steady and low and high and (size is None or low >= CLOSE * high.size)
    if decisive and (repeats := _repeats(cell, low)):
        return repeats
    if size is not None:
        # One whose failure would end the search gets the wait, which saves repeating it.
        skip = subject.can_skip_allocator_retry and not _skipping_misled(cell)
        skip = skip and not space.narrow(low, size) and size != space.require
        return [Attempt(size, skip_allocator_retry=skip)]
    closing = high and high.size not in presumed and counted_trials(cell, space)[high.size]
    # Only a trial that had the wait may close a bracket.
    return [Attempt(closing.size)] if closing and closing.skip_allocator_retry else []


def _in_doubt(before: Subject, after: Subject, threshold: float) -> Subject | None:
    """The side whose `max` would make or hide a verdict, had it fitted by luck."""
    if found := claim(before.cell, after.cell, threshold):
        close = (found.worse.first_oom or 0) >= CLOSE * (found.better.max or 0)
        better = before if found.better is before.cell else after
        return better if close and not found.trials(found.better) else None
    for side, other in ((before, after), (after, before)):
        # The brackets agree, and yet the peaks say that this side needs more for each sample.
        mine, theirs = memory_parts(side.cell), memory_parts(other.cell)
        if mine and theirs and mine[1] >= theirs[1] * (1 + 2 * threshold):
            return side
    return None


def _width(subject: Subject) -> float:
    """Of a bracket that more trials could narrow, as a share of its size."""
    low, high = subject.cell.max, subject.cell.first_oom
    can_narrow = subject.can_run and not subject.is_stored
    return (high - low - subject.cell.step) / low if low and high and can_narrow else 0


def _halving(subject: Subject) -> Order:
    middle = ((subject.cell.max or 0) + (subject.cell.first_oom or 0)) // 2
    return subject, Attempt(middle - middle % subject.cell.step)


def comparing_trials(group: Group) -> list[Order]:
    """No witness starts until every bracket is settled, since cells share their baseline."""
    threshold = group.threshold
    pairs = [
        (before, after)
        for before, after in group.pairs
        if "max" in after.model.measure
        and before.cell.max is not None
        and not why_not_comparable(before.cell, after.cell)
    ]
    claims = [(pair, claim(pair[0].cell, pair[1].cell, threshold)) for pair in pairs]
    baselines = [s for s in group.subjects if s.becomes_baseline and "max" in s.model.measure]
    baselines += [b for (a, b), found in claims if a.is_stored and found and found.better is b.cell]
    wide = [s for s in baselines if _width(s) > BASELINE_WIDTH * threshold]
    for (before, after), found in claims:
        bounded = before.cell.first_oom and after.cell.first_oom
        if bounded and not found and not is_unchanged(before.cell, after.cell, threshold):
            wide += [before, after]
    if orders := [_halving(subject) for subject in dict.fromkeys(wide) if _width(subject)]:
        return orders
    doubted = dict.fromkeys([*baselines, *(_in_doubt(*pair, threshold) for pair in pairs)])
    for side in doubted:
        if side and side.can_run and not side.is_stored and side.cell.max and side.cell.first_oom:
            orders += [(side, attempt) for attempt in _repeats(side.cell, side.cell.max)]
    # The sides start in turns, so that a drifting machine favours neither. Nothing is retried.
    return orders or [
        (side, Attempt(found.size, "witness", seed, partner=other.cell.measurement_id))
        for (before, after), found in claims
        if found and after.can_run and (before.can_run or before.is_stored)
        for seed in range(1, WITNESS_RUNS + 1)
        for side, other in ((after, before), (before, after))
        if side.can_run and seed not in {trial.seed for trial in found.trials(side.cell)}
    ]
