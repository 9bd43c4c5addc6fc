"""Which profiles a need and its verdicts take, given those that are done."""

import math
from collections.abc import Container
from typing import Any

from maxbatch.metrics.base import HASH_SEEDS, Attempt, Group, Order, Subject, why_not_comparable
from maxbatch.metrics.need.estimate import (
    SMALL_SIZES,
    estimate,
    is_apart,
    peak_of,
    peak_step,
    recorded_profiles,
    represented_by,
    usable_fits,
)
from maxbatch.metrics.need.verdict import (
    BASELINE_PROCESSES,
    LEAST_EXPLAINED,
    LEAST_PROCESSES,
    MOST_PROCESSES,
    compared_size,
    shift,
)
from maxbatch.metrics.size.search import BLIND_LEAP, GUIDED_LEAP, Reading, Space, first_fit
from maxbatch.profile import peaks
from maxbatch.results.format import LEAST_STEPS, Cell, Line, Outcome, Trial, Verdict
from maxbatch.worker.protocol import MOST_RISING_STEPS

# The share of the edge that the largest profile must reach, and the share that it aims for.
# A model may work in chunks, a GPU also chooses its kernels by size, and a peak is noisy.
REACH = {"cpu": (1 / 5, 1 / 3), "gpu": (1 / 3, 1 / 2), "peaks": (0.55, 0.8)}
MOST_SIZES = 10


def is_in_doubt(subject: Subject, trial: Trial) -> bool:
    """Whether a failure may be due to recording, or to steps that no other trial runs."""
    is_failure = not trial.outcome.is_answer
    return is_failure and (trial.records or (trial.steps or 0) > subject.cell.steps)


def _attempt(subject: Subject, size: int, seed: int = 0, *, watches: bool = False) -> Attempt:
    cell, model = subject.cell, subject.model
    done = cell.trials_for("profile")
    doubted = [trial for trial in done if is_in_doubt(subject, trial)]
    unrecorded = {t.size for t in done if not t.records and t.outcome is Outcome.FIT}
    late = [trial for trial in doubted if (trial.steps or 0) > cell.steps]
    records = subject.can_record and cell.meter == "allocator"
    records &= not any(t.size in {size, *unrecorded} for t in doubted if t not in late)
    watches &= not (model.steps or model.command or late)
    # Only the smallest size's failure can end anything, so no other waits for memory.
    hasty = size > model.step and (subject.can_skip_allocator_retry or subject.has_cpu_pool)
    # A script's validation comes after its second step.
    steps = model.steps or (peak_step(cell) if records and not model.is_script else None)
    return Attempt(size, "profile", seed, hasty, steps=steps, watches=watches, records=records)


def _rough_edge(cell: Cell, points: list[tuple[int, int]], top: int, ceiling: float) -> float:
    """While there is no need to go by."""
    if cell.search != "batch":
        return peaks.size_at(cell.budget_bytes, points, linear=False) or BLIND_LEAP * top
    if len({size for size, _ in points}) != 1:
        return top * GUIDED_LEAP
    edge = top * cell.budget_bytes / points[0][1]  # it would be this if no memory were fixed
    is_roomy = edge >= 1.3 * top and not math.isfinite(ceiling)
    return max(edge, 2 * BLIND_LEAP * top * is_roomy)


def _next_size(subject: Subject, fits: list[Trial], ceiling: float) -> float | None:
    """Towards the edge, until two sizes are well apart and the larger is near enough."""
    cell, model, found = subject.cell, subject.model, estimate(subject.cell)
    top, is_recorded = max(trial.size for trial in fits), bool(recorded_profiles(cell))
    points = [(t.size, peak) for t in fits if (peak := peak_of(cell, t))]
    if not (is_recorded or points):
        return None
    small = SMALL_SIZES[0] * model.step
    if is_recorded and subject.has_cpu_pool and len(fits) == 1 and top >= 2 * small:
        return small  # a bisection took the one, and a small one is the cheapest beside it
    if found.is_flat:  # it may round its size up
        return min(top * GUIDED_LEAP, model.limit) if ceiling == math.inf else None
    edge = (
        found.need.edge(cell.budget_bytes)
        if found.need
        else _rough_edge(cell, points, top, ceiling)
    )
    edge = min(edge, ceiling)
    reach, aim = REACH[cell.device if is_recorded else "peaks"]
    size = min(aim * edge, top * GUIDED_LEAP, model.limit)
    is_near = top >= reach * edge and (found.need or cell.search == "batch")
    if not is_near and size >= top + model.step:
        return size
    smallest = min(trial.size for trial in fits)
    if smallest < top if is_recorded else smallest * peaks.SPREAD <= top:
        return None
    goes_up = top == model.step or (is_recorded and 2 * top < min(edge, model.limit))
    return 2 * top if goes_up else top / 2


def profile_trials(subject: Subject) -> list[Attempt]:
    """Those that a cell's own need takes."""
    cell, model, step = subject.cell, subject.model, subject.model.step
    done = [t for t in cell.trials_for("profile") if not is_apart(cell, t)]
    fits = [trial for trial in usable_fits(cell) if not is_apart(cell, trial)]
    failed = [t for t in done if t.outcome is not Outcome.FIT and not is_in_doubt(subject, t)]
    settled = {trial.size for trial in (*fits, *failed)}
    sizes: list[float | None]
    if not fits:
        readings = [Reading(t.size, t.outcome, None, t.before_build) for t in failed]
        sizes = [first_fit(readings, Space(cell.budget_bytes, model.limit, step))]
        # Two at once, where each is sure to be cheap.
        if not done and subject.can_record and subject.has_cpu_pool:
            sizes.append(min(SMALL_SIZES[0] * step, model.limit))
    else:
        top = max(trial.size for trial in fits)
        ceiling = min((t.size for t in failed if t.size > top), default=math.inf)
        sizes = [_next_size(subject, fits, ceiling)] if len(settled) < MOST_SIZES else []
    snapped = dict.fromkeys(max(int(size / step), 1) * step for size in sizes if size)
    wanted = [size for size in snapped if size not in settled and size <= model.limit]
    # Allocations show a late peak at one small size. A peak may need a larger one to show it.
    watched = {trial.size for trial in done if trial.watches and trial.outcome is Outcome.FIT}
    watches = len(watched) < (1 if subject.has_cpu_pool and subject.can_record else 2)
    return [_attempt(subject, size, watches=watches and size == wanted[-1]) for size in wanted]


def steps_despite_leak(pairs: list[tuple[Cell, Cell]]) -> int | None:
    """Those for every cell, where only a baseline's peak never stops rising.

    No number of steps is right for a leak, and each further one would hide more of a loss.
    """

    def leaks(cell: Cell) -> bool:
        return peak_step(cell) >= MOST_RISING_STEPS * 7 / 8

    def is_watched(cell: Cell) -> bool:
        return any(trial.watches and trial.outcome is Outcome.FIT for trial in cell.trials)

    later = [after for _, after in pairs]
    if any(leaks(before) for before, _ in pairs) and all(map(is_watched, later)):
        return None if any(map(leaks, later)) else max(LEAST_STEPS, *map(peak_step, later))
    return None


def has_small_samples(cell: Cell) -> bool:
    return cell.device == "cpu" and estimate(cell).is_exact


def _samples(subject: Subject, count: int) -> list[Order]:
    """More processes, until the need has been read in this many. Each has a seed of its own."""
    cell, need = subject.cell, subject.cell.need
    if not need or subject.is_stored or not subject.can_run:
        return []
    fitted = [t.size for t in usable_fits(cell) if peak_of(cell, t) or t.profile]
    sizes = [max(fitted)]
    if has_small_samples(cell):
        sizes = [each * cell.step for each in SMALL_SIZES if each * cell.step <= sizes[0]] or sizes
    seeds = [trial.seed or 0 for trial in cell.trials_for("profile")]
    # A cell's first three processes are forked from one import, which a seed that wraps around has.
    shares_import = len(seeds) < LEAST_PROCESSES and cell.meter == "allocator"
    first = HASH_SEEDS if shares_import else max(seeds) + 1
    last = min(first + count - len(need.processes), 2 * MOST_PROCESSES)  # some may fail
    attempts = (_attempt(subject, sizes[(n + 1) % len(sizes)], n) for n in range(first, last))
    return [(subject, attempt) for attempt in attempts]


def first_samples(subject: Subject) -> list[Attempt]:
    """One process may have had a rare order, and a run that is stored can get no more."""
    is_due = subject.cell.need and not subject.cell.need.is_steady
    return [attempt for _, attempt in _samples(subject, LEAST_PROCESSES)] if is_due else []


def comparable_pairs(group: Group) -> list[tuple[Subject, Subject]]:
    pairs = (pair for pair in group.pairs if {"max", "need"} & {*pair[1].model.measure})
    return [pair for pair in pairs if not why_not_comparable(pair[0].cell, pair[1].cell)]


def sampling_trials(
    group: Group, witnessed: Container[tuple[Subject, Subject]] = ()
) -> list[Order]:
    """One more process a side for each unclear verdict or figure, and all that a baseline is due.

    A witness can settle a verdict, but says nothing of its figure.
    """
    counts = {each: BASELINE_PROCESSES for each in group.subjects if each.becomes_baseline}
    counts = {s: count for s, count in counts.items() if s.cell.need and not s.cell.need.is_steady}
    for before, after in comparable_pairs(group):
        moved = shift(before.cell, after.cell, group.threshold, stored=before.is_stored)
        is_open = moved and moved.verdict is Verdict.INCONCLUSIVE
        if (is_open and (before, after) not in witnessed) or (moved and moved.is_rough):
            sides = [side for side in (before, after) if not side.is_stored]
            had = min(len(side.cell.need.processes) for side in sides if side.cell.need)
            due = min(had + 1, MOST_PROCESSES)
            counts |= {side: max(counts.get(side, 0), due) for side in sides}
    orders = [order for subject, count in counts.items() for order in _samples(subject, count)]
    return sorted(orders, key=lambda order: order[1].seed)  # in turns


def matched_needs(group: Group) -> list[tuple[Subject, dict[str, Any]]]:
    """Two compared cells are each shown by a process with the same order of ops as the other's."""
    lines: dict[Subject, Line] = {}
    for pair in comparable_pairs(group):
        if moved := shift(pair[0].cell, pair[1].cell, group.threshold):
            lines = dict(zip(pair, moved.lines, strict=True)) | lines
    measured = [each for each in group.subjects if each.cell.need and not each.is_stored]
    return [(each, represented_by(each.cell, lines.get(each))) for each in measured]


def explaining_trials(group: Group) -> list[Order]:
    """Under the process meter a recorder runs apart, where there is a change to explain."""
    due = [subject for subject in group.subjects if subject.becomes_baseline]
    for before, after in comparable_pairs(group):
        if before.cell.need and after.cell.need:
            size = compared_size(before.cell, after.cell)
            change = after.cell.need.at(size) / before.cell.need.at(size) - 1
            due += [before, after] if abs(change) >= LEAST_EXPLAINED else []
    orders = []
    for subject in dict.fromkeys(due):
        cell = subject.cell
        can_run = subject.can_run and subject.can_record and not subject.is_stored
        if can_run and cell.need and not any(trial.records for trial in cell.trials):
            sizes = sorted({trial.size for trial in usable_fits(cell)})[-2:]
            orders += [(subject, Attempt(size, "profile", records=True)) for size in sizes]
    return orders
