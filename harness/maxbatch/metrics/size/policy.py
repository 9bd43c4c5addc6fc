"""Which trials a bracket and its verdicts need next, given those that are done and running.

The pool sleeps 10 s before it reports an OOM. A trial that has fallen asleep is presumed to be one
until it says otherwise, and only real outcomes are recorded.
"""

from dataclasses import replace

from maxbatch.metrics.base import Attempt, Group, Order, Subject, mismatch_reason
from maxbatch.metrics.need import policy as needs
from maxbatch.metrics.need.estimate import estimate, is_apart, peak_of, usable_fits
from maxbatch.metrics.size.search import Reading, Space, bounds, next_size
from maxbatch.metrics.size.verdict import (
    WITNESS_RUNS,
    claim,
    leaves_doubt,
    need_shift,
    outruns_need,
)
from maxbatch.results.format import Cell, Outcome, Trial, Verdict

# Near an edge, a size can fit by luck. A steady search counts a fit within this share of a failure
# only once it has fitted this many times.
CLOSE, STEADY_FITS = 0.8, 3
# A baseline cannot be narrowed later, so its bracket is at most this share of the threshold wide.
BASELINE_WIDTH = 0.1
# An earlier bracket is the better guess while the need gives an edge within this share of its own.
SAME_NEED = 0.02


def _is_like(cell: Cell, like: Cell) -> bool:
    if mismatch_reason(like, cell):
        return False
    edges = [each.need.edge(each.budget_bytes) for each in (cell, like) if each.need]
    return len(edges) < 2 or abs(edges[0] - edges[1]) <= SAME_NEED * edges[1]


def space_of(subject: Subject, group: Group) -> Space:
    cell, model, like = subject.cell, subject.model, subject.like
    found = estimate(cell)
    space = Space(
        budget=cell.budget_bytes,
        limit=model.limit,
        step=model.step,
        resolution=group.resolution,
        linear=model.search == "batch",
        require=model.require,
        predicted=found.predicted,
        others=found.others,
    )
    if like and like.max and like.first_oom and _is_like(cell, like):
        return replace(space, expected=(like.max, like.first_oom))
    return replace(space, expected=space.around(space.predicted)) if space.predicted else space


def _skipping_misled(cell: Cell) -> bool:
    """Whether a size that failed without the pool's wait has fitted with it."""
    trials = cell.trials_for("search")
    failed = {t.size for t in trials if not cell.is_final(t) and t.outcome is not Outcome.FIT}
    return any(trial.outcome is Outcome.FIT and trial.size in failed for trial in trials)


def _telling_profiles(subject: Subject) -> list[Trial]:
    """Those that ended as a search's trial would. A sample that failed only had a bad order."""
    cell = subject.cell
    failed = [t for t in cell.trials_for("profile") if t.outcome is not Outcome.FIT and not t.seed]
    failed = [t for t in failed if cell.is_final(t) and not needs.is_in_doubt(subject, t)]
    return [t for t in (*usable_fits(cell), *failed) if not is_apart(cell, t)]


def counted_trials(subject: Subject, space: Space) -> dict[int, Trial]:
    """The one that counts at each size: a failure before a fit, and one that had the wait first."""
    misled = _skipping_misled(subject.cell)
    trials = [
        trial
        for trial in subject.cell.trials_for("search")
        if not (misled and trial.skip_allocator_retry and trial.outcome is not Outcome.FIT)
    ]
    trials.sort(key=lambda t: (t.outcome is not Outcome.FIT, not t.skip_allocator_retry))
    profiles = sorted(_telling_profiles(subject), key=lambda trial: trial.steps or 0)
    return {trial.size: trial for trial in (*profiles, *trials) if trial.size <= space.top}


def readings_of(subject: Subject, space: Space) -> list[Reading]:
    return [
        Reading(t.size, t.outcome, peak_of(subject.cell, t), t.before_build, t.purpose == "profile")
        for t in counted_trials(subject, space).values()
    ]


def _is_whole(cell: Cell, trial: Trial) -> bool:
    """Whether it may end a bracket: a fit ran all the cell's steps, and a failure had the wait."""
    if trial.outcome is Outcome.FIT:
        return trial.purpose == "search" or (trial.steps or cell.steps) >= cell.steps
    return cell.is_final(trial)


def _repeats(cell: Cell, size: int) -> list[Attempt]:
    """The seeds with which a size has yet to be tried before it is steady."""
    done = {trial.seed or 0 for trial in cell.trials_for("search") if trial.size == size}
    return [Attempt(size, seed=seed) for seed in range(STEADY_FITS) if seed not in done]


def search_trials(subject: Subject, space: Space, asleep: set[Attempt]) -> list[Attempt]:
    """Empty once the bracket is closed, if those `asleep` all run out of memory."""
    cell = subject.cell
    readings = readings_of(subject, space)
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
    # Both ends at once, where a failure is as quick as a fit.
    is_first = cell.is_serial and not cell.trials_for("search") and not subject.running
    if is_first and space.expected and size == space.expected[0]:
        top = high.size if high else space.top + 1
        return [Attempt(each) for each in space.expected if each < top]
    if size is not None:
        # One whose failure would end the search gets the wait, which saves repeating it.
        skip = subject.can_skip_allocator_retry and not _skipping_misled(cell)
        skip = skip and not space.narrow(low, size) and size != space.require
        return [Attempt(size, skip_allocator_retry=skip)]
    counted = counted_trials(subject, space)
    ends = [low, space.require or 0, high.size if high else 0]
    ends = [size for size in ends if size in counted and size not in presumed]
    return [Attempt(size) for size in ends if not _is_whole(cell, counted[size])][:1]


def _in_doubt(before: Subject, after: Subject, threshold: float) -> Subject | None:
    """The side whose `max` would make or hide a verdict, had it fitted by luck."""
    moved = need_shift(before.cell, after.cell, threshold)
    if moved and moved.leaning.is_change:
        worse = after if moved.leaning is Verdict.REGRESSION else before
        if outruns_need(worse.cell, threshold / 2):
            return worse
    # A need that agrees was read in other processes, and leaves no room for luck.
    if (found := claim(before.cell, after.cell, threshold)) and not found.has_need:
        close = (found.worse.first_oom or 0) >= CLOSE * (found.better.max or 0)
        better = before if found.better is before.cell else after
        return better if close and not found.trials(found.better) else None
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
        for before, after in needs.comparable_pairs(group)
        if "max" in after.model.measure and before.cell.max is not None
    ]
    claims = [(pair, claim(pair[0].cell, pair[1].cell, threshold)) for pair in pairs]
    # Where a profile costs as much as any trial, a witness that agrees stands in for more of them.
    pending = [pair for pair, found in claims if found and found.has_need and not found.has_failed]
    pending = [pair for pair in pending if not needs.has_small_samples(pair[1].cell)]
    if orders := needs.sampling_trials(group, witnessed=pending):
        return orders
    baselines = [s for s in group.subjects if s.becomes_baseline and "max" in s.model.measure]
    baselines += [b for (a, b), found in claims if a.is_stored and found and found.better is b.cell]
    wide = [s for s in baselines if _width(s) > BASELINE_WIDTH * threshold]
    for (before, after), found in claims:
        bounded = before.cell.first_oom and after.cell.first_oom
        if bounded and not found and leaves_doubt(before.cell, after.cell, threshold):
            wide += [before, after]
    if orders := [_halving(subject) for subject in dict.fromkeys(wide) if _width(subject)]:
        return orders
    doubted = dict.fromkeys([*baselines, *(_in_doubt(*pair, threshold) for pair in pairs)])
    for side in doubted:
        if side and side.can_run and not side.is_stored and side.cell.max and side.cell.first_oom:
            orders += [(side, attempt) for attempt in _repeats(side.cell, side.cell.max)]
    # The sides start in turns, so that a drifting machine favours neither. Nothing is retried.
    return (
        orders
        or [
            (
                side,
                Attempt(
                    found.size, "witness", seed, partner=other.cell.measurement_id, steps=steps
                ),
            )
            for (before, after), found in claims
            if found and after.can_run and (before.can_run or before.is_stored)
            for steps in [max(before.cell.steps, after.cell.steps)]
            for seed in range(1, WITNESS_RUNS + 1)
            for side, other in ((after, before), (before, after))
            if side.can_run and seed not in {trial.seed for trial in found.trials(side.cell)}
        ]
        or needs.explaining_trials(group)
    )
