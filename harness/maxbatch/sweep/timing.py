"""Times steps, one process at a time, with the sides of a comparison taking turns."""

from maxbatch.compare.conditions import unlike
from maxbatch.compare.time import MOST_ROUNDS, ROUNDS, judge_time, stats, timed
from maxbatch.matrix.specs import CellSpec
from maxbatch.report.words import time_summary
from maxbatch.results.format import Cell, Outcome, Timing, Trial, Verdict
from maxbatch.sweep.common_size import cells_to_run, settle_unsearched
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.trials import run_trial

Side = tuple[CellSpec, Cell, int]


def measure_times(lab: Lab) -> None:
    sides = {side[0].id: side for side in cells_to_run(lab, "time")}
    for _, cell, size in sides.values():
        cell.time = Timing(size=size)
    for before, after in lab.matrix.pairs():
        if before in sides and after in sides:
            _time_pair(lab, sides[before], sides[after])
    for side in sides.values():
        if len(_trials(side)) < ROUNDS and not _failure(_trials(side)):
            _rounds(lab, [(side, None)], ROUNDS)
        _record(lab, side)


def _trials(side: Side) -> list[Trial]:
    _, cell, size = side
    return [trial for trial in cell.trials if trial.purpose == "time" and trial.size == size]


def _failure(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.outcome is not Outcome.FIT), None)


def _time_pair(lab: Lab, before: Side, after: Side) -> None:
    if before[2] != after[2] or unlike(before[1], after[1]):
        return
    for rounds in range(ROUNDS, MOST_ROUNDS + 1, ROUNDS):
        _rounds(lab, [(before, after[1]), (after, before[1])], rounds)
        for side in (before, after):
            _record(lab, side, quietly=True)
        finding = judge_time(before[1], after[1], lab.matrix.threshold)
        if (
            finding.verdict is not Verdict.INCONCLUSIVE
            and len(timed(after[1], before[1])) <= rounds
        ):
            break


def _rounds(lab: Lab, turns: list[tuple[Side, Cell | None]], rounds: int) -> None:
    """Each round starts with the other side, so that neither always follows the other."""
    task = " against ".join(side[1].id for side, _ in turns)
    for number in range(1, rounds + 1):
        for (spec, cell, size), partner in turns if number % 2 else reversed(turns):
            broken = any(_failure(timed(side[1], other)) for side, other in turns)
            if len(timed(cell, partner)) < number and not broken:
                lab.progress.update(task, f"timing {cell.id}, round {number} of {rounds}")
                run_trial(lab, spec, cell, size, "time", partner)
    lab.progress.finish(task, f"timed {len(timed(turns[0][0][1], turns[0][1]))} rounds")


def _record(lab: Lab, side: Side, *, quietly: bool = False) -> None:
    _, cell, size = side
    timing, failure = Timing(size=size), _failure(_trials(side))
    if failure:
        timing.reason = f"At {cell.search} {size}: {failure.message}"
    elif seconds := cell.step_seconds():
        found = stats(seconds)
        timing.median, timing.q1, timing.q3 = found.median, found.q1, found.q3
        timing.processes = len(_trials(side))
    with lab.editing():
        cell.time = timing
        settle_unsearched(cell, timing.reason)
    if not quietly:
        lab.progress.finish(cell.id, time_summary(cell))
