"""A cell's need, from its profiles: by their allocations, or failing that by their peaks."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from maxbatch.profile import peaks
from maxbatch.profile.need import FARTHEST, process_need, timeline_of
from maxbatch.profile.orders import WIDEST, usual
from maxbatch.profile.scaling import Profile
from maxbatch.profile.use import memory_use
from maxbatch.results.format import LEAST_STEPS, Cell, Line, MemoryUse, Need, Outcome, Trial
from maxbatch.units import MIB

# In steps. Few shapes have these factors, so a block that follows the size is told from the rest.
SMALL_SIZES = 7, 5, 3
# A peak's noise: this share of it, between these two.
NOISE_SHARE, LEAST_NOISE, MOST_NOISE = 0.01, MIB / 4, 4 * MIB
# Peaks show that the size plays no part only from sizes this many times, and this far, apart.
FLAT_RATIO, FLAT_DISTANCE = 16, 200


@dataclass(frozen=True)
class Estimate:
    need: Need | None = None
    predicted: float | None = None  # the largest size that is expected to fit
    is_serial: bool = False
    is_flat: bool = False  # no recorded block follows the size
    is_exact: bool = False  # a profile of any size gives the need
    typical: Profile | None = None
    others: tuple[float, ...] = ()  # each process's predicted edge, and the highest with no padding


def peak_step(cell: Cell) -> int:
    """The last in which the peak rose. An optimizer's state appears in the first."""
    return max([2, *(trial.peak_step or 0 for trial in cell.trials_for("profile"))])


def _has_blocks(trial: Trial) -> bool:
    return bool(trial.profile and trial.profile.blocks)


def usable_fits(cell: Cell) -> list[Trial]:
    """A profile that ended before the peak tells nothing of it."""
    least = min(peak_step(cell), cell.steps)

    def steps_kept(trial: Trial) -> int:
        if _has_blocks(trial) and not trial.profile.recorded.has_ended:
            return len(trial.profile.recorded.steps)
        return least if _has_blocks(trial) else trial.steps or least

    fits = (trial for trial in cell.trials_for("profile") if trial.outcome is Outcome.FIT)
    return [trial for trial in fits if steps_kept(trial) >= least]


def is_apart(cell: Cell, trial: Trial) -> bool:
    """A recorder's own memory is resident, so under the process meter its trial has no budget."""
    return trial.records and cell.meter == "process"


def recorded_profiles(cell: Cell) -> list[Profile]:
    """Those that the need goes by. None once the recorder has failed before a second size."""
    fits = usable_fits(cell) if cell.meter == "allocator" else []
    profiles = [trial.profile for trial in fits if _has_blocks(trial)]
    has_failed = len(profiles) < len(fits) and len({each.size for each in profiles}) < 2
    return [] if has_failed else profiles


def peak_of(cell: Cell, trial: Trial) -> int | None:
    return None if is_apart(cell, trial) else trial.need_bytes(cell.device)


def _partner(profile: Profile, profiles: list[Profile]) -> Profile | None:
    others = (each for each in profiles if each.size != profile.size)
    return max(others, key=lambda each: each.size, default=None)


def _typical(lines: list[Line], budget: int, chosen: Line | None) -> int:
    edges = [math.log(max(line.edge(budget), 1e-9)) for line in lines]
    return lines.index(chosen) if chosen in lines else usual(edges)


def _by_allocations(cell: Cell, profiles: list[Profile], chosen: Line | None) -> Estimate:
    pairs = [(each, other) for each in profiles if (other := _partner(each, profiles))]
    if not (found := [process_need(*pair, cell.device, cell.budget_bytes) for pair in pairs]):
        return Estimate()
    # Where blocks had to be scaled by a guess, only the largest size is near enough to tell.
    rows = list(zip(pairs, found, strict=True))
    small = [
        each.is_exact for (profile, _), each in rows if profile.size <= SMALL_SIZES[0] * cell.step
    ]
    top, is_exact = max(each.size for each in profiles), 2 * sum(small) > len(small)
    rows = [(pair, each) for pair, each in rows if each.is_exact or pair[0].size == top]
    pairs, found = [pair for pair, _ in rows], [each for _, each in rows]
    lines, budget = [each.line for each in found], cell.budget_bytes
    is_serial = cell.threads == 1 and all(each.is_serial for each in found)
    if any(flat := [line.edge(budget) >= FARTHEST for line in lines]):
        return Estimate(is_serial=is_serial, is_flat=all(flat))
    is_searched = cell.measure != ["need"] or cell.require
    predicted = [each.predicted if is_searched else each.line.edge(budget) for each in found]
    typical = _typical(lines, cell.budget_bytes, chosen)
    need = Need(
        **dict(lines[typical]),
        source="allocations",
        processes=lines,
        asked=min((each.asked for each in found), key=lambda line: line.at(predicted[0])),
        noise=round(max(predicted) / max(min(predicted), 1) - 1, 3),
        # On a CPU, even whether an input is copied into the pool depends on where it lies.
        is_steady=cell.device == "gpu" and not any(each.has_graph for each in profiles),
    )
    others = (*predicted, max(line.edge(budget) for line in lines))
    middle = statistics.median_high(predicted)
    return Estimate(
        need, middle, is_serial, is_exact=is_exact, typical=pairs[typical][0], others=others
    )


def _by_peaks(cell: Cell, points: list[tuple[int, int]], chosen: Line | None) -> Estimate:
    """Each process at the largest size gives a line, through the next size that is well apart."""
    top = max(points, default=(0, 0))[0]
    far = [size for size, _ in points if size * peaks.SPREAD <= top]
    power = 1 if cell.search == "batch" else peaks.exponent(points)
    if not far or not power:
        return Estimate()
    low = statistics.median(peak for size, peak in points if size == max(far))
    highs = [peak for size, peak in points if size == top]
    if _is_level(low, min(highs)):
        return Estimate()
    slopes = [(high - low) / (math.pow(top, power) - math.pow(max(far), power)) for high in highs]
    lines = [
        # Memory that rises ever faster would have less than none that is fixed.
        Line.rounded(max(high - slope * top**power, 0), min(slope, high / top**power), power)
        for high, slope in zip(highs, slopes, strict=True)
    ]
    edges = [line.edge(cell.budget_bytes) for line in lines]
    need = Need(
        **dict(lines[_typical(lines, cell.budget_bytes, chosen)]),
        source="peaks",
        processes=lines,
        noise=round(max(edges) / max(min(edges), 1) - 1, 3),
    )
    share = peaks.POOL_SHARE if cell.meter == "allocator" or cell.device == "gpu" else 1
    return Estimate(need, statistics.median(edges) * share)


def _is_level(low: float, high: float) -> bool:
    return high - low < min(max(LEAST_NOISE, NOISE_SHARE * low), MOST_NOISE)


def estimate(cell: Cell, chosen: Line | None = None) -> Estimate:
    """The process that stands for the cell is `chosen`, or else one with its most common order."""
    if profiles := recorded_profiles(cell):
        return _by_allocations(cell, profiles, chosen)
    points = [(t.size, peak) for t in usable_fits(cell) if (peak := peak_of(cell, t))]
    return _by_peaks(cell, points, chosen)


def need_at(cell: Cell, size: int) -> float | None:
    """By its profiles, or by one at this size. Unlike a line, it follows a peak that moves."""
    if not cell.need:
        trial = next((t for t in usable_fits(cell) if t.size == size), None)
        if not (trial and _has_blocks(trial)):
            return peak_of(cell, trial) if trial else None
        return timeline_of(trial.profile, None, cell.device, tensors=False).peak(size)[0]
    if not (typical := estimate(cell, cell.need).typical):
        return cell.need.at(size)
    other = _partner(typical, recorded_profiles(cell))
    return timeline_of(typical, other, cell.device, tensors=False).peak(size)[0]


def _use(cell: Cell, found: Estimate) -> MemoryUse | None:
    profiles = [t.profile for t in usable_fits(cell) if t.profile and t.profile.tensors]
    # XLA plans a program anew for each size, and writes nothing for one that it had kept.
    programs = [each for each in profiles if each.recorded.tensors]
    profiles = programs or profiles
    largest = max(profiles, key=lambda each: each.size, default=None)
    chosen = largest if programs else found.typical or largest
    if not (found.need and chosen and (other := _partner(chosen, profiles))):
        return None
    return memory_use(chosen, other, cell.device, max(round(found.need.edge(cell.budget_bytes)), 1))


def need_summary(cell: Cell, steps: int | None) -> dict[str, Any]:
    """The cell's fields that its profiles settle. `steps` are the matrix's, if it has any."""
    cell = cell.model_copy(update={"steps": steps or max(peak_step(cell), LEAST_STEPS)})
    found = estimate(cell)
    fields = {"steps": cell.steps, "need": found.need}
    return fields | {"is_serial": found.is_serial and cell.device == "cpu"}


def represented_by(cell: Cell, line: Line | None) -> dict[str, Any]:
    found = estimate(cell, line)
    return {"need": found.need, "use": _use(cell, found)}


def why_sizeless(cell: Cell) -> str:
    """Of a cell that never ran out of memory: how it shows that the size plays no part."""
    fits = [t for t in cell.trials if t.purpose in ("profile", "search") and t.outcome == "fit"]
    points = [(trial.size, peak) for trial in fits if (peak := peak_of(cell, trial))]
    top = max(points, default=(0, 0))
    far = min(top[0] / FLAT_RATIO, top[0] - FLAT_DISTANCE)
    small = max((point for point in points if point[0] <= far), default=None)
    found = estimate(cell)
    least = small or min(points, default=top)
    if found.is_flat:  # so that only the order of ops has moved the peak
        is_level = top[1] <= WIDEST * least[1]
    elif found.need and found.typical:  # allocations show a rise that is too slight for the peaks
        is_level = (
            bool(small) and _is_level(least[1], top[1]) and found.need.at(top[0]) > WIDEST * top[1]
        )
    else:
        is_level = bool(small) and _is_level(least[1], top[1])
    if not is_level:
        return ""
    return (
        f"Its memory does not follow {cell.search}: it took no more at {top[0]} than at "
        f"{least[0]}. Check that the model uses {cell.search}, and has that much data. If a sample "
        "is tiny, raise 'limit'."
    )
