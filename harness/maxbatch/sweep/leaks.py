"""Follows each cell's memory through many steps, in several processes."""

import math
import statistics
from collections.abc import Sequence

from maxbatch.matrix.specs import CellSpec
from maxbatch.measure.leak import LEAST_SAMPLES, Trend, agree, trend
from maxbatch.report.words import leak_summary
from maxbatch.results.format import Cell, Leak, Outcome, Samples, Trial
from maxbatch.sweep.common_size import cells_to_run, settle_unsearched
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.trials import run_trial
from maxbatch.trial.attempt import Attempt

PROCESSES = 3


def measure_leaks(lab: Lab) -> None:
    lab.each(lambda side: follow_leak(lab, *side), cells_to_run(lab, "leak"), lab.slots.busy)


def follow_leak(lab: Lab, spec: CellSpec, cell: Cell, size: int) -> None:
    trials = [trial for trial in cell.trials_for("leak") if trial.size == size]
    while len(trials) < PROCESSES and all(trial.samples for trial in trials):
        state = f"looking for a leak at {cell.search} {size}, {len(trials) + 1} of {PROCESSES}"
        lab.progress.update(cell.id, state)
        trials.append(run_trial(lab, spec, cell, Attempt(size, "leak", seed=len(trials) + 1)))
    leak = _conclude(cell, trials)
    with lab.editing():
        cell.leak = leak
        settle_unsearched(cell, "" if trials[0].samples else leak.reason)
    lab.progress.finish(cell.id, leak_summary(cell))


def _conclude(cell: Cell, trials: Sequence[Trial]) -> Leak:
    per_second = bool(cell.command)
    leak = Leak(verdict="inconclusive", size=trials[0].size)
    for trial in trials:
        if trial.outcome is not Outcome.FIT and not _has_trend(trial):
            leak.reason = f"At {cell.search} {trial.size}: {trial.message}"
            return leak
    runs = [trial.samples or Samples() for trial in trials]
    trends = {"resident": agree([trend(run.at, run.resident) for run in runs])}
    if all(run.device for run in runs):
        trends["device"] = agree([trend(run.at, run.device) for run in runs])
    # The worse of the two memories speaks. On a CPU a leak in the pool shows in both.
    order = ["leak", "inconclusive", "none"]
    memory = min(trends, key=lambda name: order.index(trends[name].verdict))
    if "device" in trends and trends["device"].verdict == "leak":
        memory = "device"
    found = trends[memory]
    leak.verdict, leak.low, leak.high = found.verdict, found.low, found.high
    leak.memory = "device" if memory == "device" else "resident"
    leak.bytes_per_second = found.rate if per_second else None
    leak.bytes_per_step = None if per_second else found.rate
    died = [run.at[-1] for run, t in zip(runs, trials, strict=True) if t.outcome is Outcome.OOM]
    leak.ran_out_at = math.ceil(statistics.median(died)) + (not per_second) if died else None
    if found.verdict == "leak" and (memory == "device" or cell.device == "cpu"):
        leak.exhausted_at = leak.ran_out_at or _exhausted_at(cell, trials, leak, found)
    if found.verdict == "none" and any(trial.outcome is not Outcome.FIT for trial in trials):
        leak.verdict, leak.reason = "inconclusive", "Memory was level, yet a process ended early."
    return leak


def _has_trend(trial: Trial) -> bool:
    return trial.samples is not None and len(trial.samples.at) >= LEAST_SAMPLES


def _exhausted_at(cell: Cell, trials: Sequence[Trial], leak: Leak, found: Trend) -> int | None:
    """The budget is gone when the peak within a step, not the level between steps, meets it."""
    ends = []
    for trial in trials:
        peak = trial.peak_bytes if leak.memory == "device" else trial.resident_bytes
        if trial.samples and peak is not None and found.rate:
            ends.append(trial.samples.at[-1] + (cell.budget_bytes - peak) / found.rate)
    end = round(statistics.median(ends)) if ends else 0
    return end if end > 0 else None
