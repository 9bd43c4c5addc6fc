"""Times steps, one process at a time, with the sides of a comparison taking turns."""

from maxbatch.compare.conditions import unlike
from maxbatch.compare.time import MOST_ROUNDS, ROUNDS, judge_time, stats, timed
from maxbatch.locks import machine_lock
from maxbatch.matrix.specs import CellSpec
from maxbatch.report.words import time_summary
from maxbatch.results.format import Cell, Outcome, Timing, Trial, Verdict
from maxbatch.sweep.common_size import cells_to_run, settle_unsearched
from maxbatch.sweep.earlier import earlier_spec
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.trials import run_trial
from maxbatch.trial.attempt import Attempt
from maxbatch.trial.turns import TurnPipes, baton_pair

Side = tuple[CellSpec, Cell, int]


def measure_times(lab: Lab) -> None:
    sides = {side[0].id: side for side in cells_to_run(lab, "time")}
    for _, cell, size in sides.values():
        cell.time = Timing(size=size)
    for before, after in lab.matrix.pairs():
        if before in sides and after in sides:
            time_pair(lab, sides[before], sides[after])
    for name, (_, old) in lab.run.earlier_selves().items():
        now = sides.get(name)
        alike = now and old.time and old.time.size == now[2] and not unlike(old, now[1])
        if now and alike and (spec := earlier_spec(lab, now[0])):
            time_pair(lab, (spec, old, now[2]), now)
    for side in sides.values():
        if len(_trials(side)) < ROUNDS and not _failure(_trials(side)):
            _rounds(lab, [(side, None)], ROUNDS)
        _record(lab, side)


def _trials(side: Side) -> list[Trial]:
    _, cell, size = side
    return [trial for trial in cell.trials if trial.purpose == "time" and trial.size == size]


def _failure(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.outcome is not Outcome.FIT), None)


def time_pair(lab: Lab, before: Side, after: Side) -> None:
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
    task = " against ".join(side[0].id for side, _ in turns)
    for number in range(1, rounds + 1):
        if any(_failure(timed(side[1], partner)) for side, partner in turns):
            break
        due = [(side, partner) for side, partner in turns if len(timed(side[1], partner)) < number]
        if due:
            lab.progress.update(task, f"timing, round {number} of {rounds}")
            with machine_lock(alone=True):
                _round(lab, due if number % 2 else due[::-1])
    lab.progress.finish(task, f"timed {len(timed(turns[0][0][1], turns[0][1]))} rounds")


def _round(lab: Lab, turns: list[tuple[Side, Cell | None]]) -> None:
    """Where both processes can be held at once, they take turns at every step."""

    def run(side: Side, partner: Cell | None, baton: TurnPipes | None) -> None:
        try:
            spec, cell, size = side
            seed = 1 + len(cell.trials_for("time", partner))
            run_trial(lab, spec, cell, Attempt(size, "time", seed, baton), partner)
        finally:
            if baton:
                baton.drop()

    if len(turns) == 1 or turns[0][0][0].model.command or not lab.holds_two():
        for side, partner in turns:
            run(side, partner, None)
        return
    lab.each(lambda pair: run(*pair[0], pair[1]), zip(turns, baton_pair(), strict=True), 2)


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
