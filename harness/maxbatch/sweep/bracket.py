"""Drives one cell's search, and sits through as few of the pool's 10 s waits as it can."""

import threading
from concurrent import futures
from dataclasses import replace

from maxbatch.compare.conditions import unlike
from maxbatch.errors import StoppedError
from maxbatch.matrix.specs import CellSpec
from maxbatch.measure.growth import exponent
from maxbatch.measure.search import Reading, Space, bounds, edge, fitted_peaks, next_size
from maxbatch.report.words import cell_summary
from maxbatch.results.format import Cell, Outcome, Trial
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import is_proved
from maxbatch.sweep.trials import start_trial
from maxbatch.trial.attempt import Attempt

# Near an edge, a size can fit by luck. A steady search counts a fit within this share of a failure
# only once it has fitted this many times.
CLOSE = 0.8
STEADY_FITS = 3


def find_bracket(
    lab: Lab, spec: CellSpec, cell: Cell, like: Cell | None = None, *, steady: bool = False
) -> None:
    """`like` is a cell that is expected to have the same bracket."""
    model = spec.model
    space = Space(
        budget=cell.budget_bytes,
        limit=model.limit,
        step=model.step,
        resolution=lab.matrix.resolution,
        linear=model.search == "batch",
        require=model.require,
        expected=(like.max, like.first_oom)
        if like and like.max and like.first_oom and not unlike(like, cell)
        else None,
    )
    _Search(lab, spec, cell, space, steady=steady).run()
    if not is_proved(lab, spec):
        return
    readings = _readings(cell, space)
    found = edge(readings, space)
    with lab.editing():
        cell.status, cell.max, cell.first_oom = found.status, found.max, found.first_oom
        cell.exponent = None if space.linear else exponent(fitted_peaks(readings))
        last = counted_trials(cell, space).get(found.stopped_at or 0)
        other = last and last.outcome is not Outcome.OOM
        cell.reason = f"At {cell.search} {last.size}: {last.message}" if last and other else ""
    lab.progress.finish(cell.id, cell_summary(cell))


def _haste_misled(cell: Cell) -> bool:
    """Whether a size that failed without the pool's wait has fitted with it."""
    trials = cell.trials_for("search")
    failed = {trial.size for trial in trials if trial.hasty and trial.outcome is not Outcome.FIT}
    return any(trial.outcome is Outcome.FIT and trial.size in failed for trial in trials)


def counted_trials(cell: Cell, space: Space) -> dict[int, Trial]:
    """The one that counts at each size: a failure before a fit, and one that had the wait first."""
    misled = _haste_misled(cell)
    trials = [
        trial
        for trial in cell.trials_for("search")
        if trial.size <= space.top
        and not (misled and trial.hasty and trial.outcome is not Outcome.FIT)
    ]
    trials.sort(key=lambda trial: (trial.outcome is not Outcome.FIT, not trial.hasty))
    return {trial.size: trial for trial in trials}


def _readings(cell: Cell, space: Space) -> list[Reading]:
    return [
        Reading(t.size, t.outcome, t.need_bytes(cell.device), failed_at_import=t.before_build)
        for t in counted_trials(cell, space).values()
    ]


def repeats_due(cell: Cell, size: int) -> list[int]:
    """The seeds with which a size has yet to be tried before it is steady."""
    done = {trial.seed or 0 for trial in cell.trials_for("search") if trial.size == size}
    return [seed for seed in range(STEADY_FITS) if seed not in done]


class _Search:
    """A trial that has fallen asleep is presumed to be an OOM until it says otherwise."""

    def __init__(self, lab: Lab, spec: CellSpec, cell: Cell, space: Space, *, steady: bool) -> None:
        self._lab, self._spec, self._cell, self._space = lab, spec, cell, space
        self._steady = steady
        self._asleep: dict[futures.Future[Trial], int] = {}  # and its size
        self._unwanted = threading.Event()
        self._presume = True  # until a model turns out to sleep for reasons of its own
        ready = lab.runners[spec.environment.name].ready
        pooled = (cell.device, cell.meter, ready.framework) == ("gpu", "allocator", "tensorflow")
        self._can_hurry = pooled and not ready.tensorflow_before("2.15")

    def run(self) -> None:
        while True:
            self._collect()
            if self._asleep and not self._presume:
                futures.wait(self._asleep)
            elif attempts := self._next():
                self._start([replace(each, unwanted=self._unwanted) for each in attempts])
            elif self._awaits_a_sleeper():
                futures.wait(self._asleep, return_when=futures.FIRST_COMPLETED)
            else:
                self._cut_short()
                return

    def _start(self, attempts: list[Attempt]) -> None:
        started = [start_trial(self._lab, self._spec, self._cell, each) for each in attempts]
        for attempt, pending in zip(attempts, started, strict=True):
            if pending.until_asleep().future.done():
                pending.future.result()
            else:
                self._asleep[pending.future] = attempt.size

    def _collect(self) -> None:
        for future in [future for future in self._asleep if future.done()]:
            del self._asleep[future]
            self._presume &= future.result().outcome is Outcome.OOM

    def _awaits_a_sleeper(self) -> bool:
        """Above a size that has failed, the pool may wait 30 s for an answer of no use."""
        readings = _readings(self._cell, self._space)
        failed = [reading.size for reading in readings if reading.outcome is Outcome.OOM]
        closed = next_size(readings, self._space) is None
        return any(
            not closed or size <= min(failed, default=size) for size in self._asleep.values()
        )

    def _cut_short(self) -> None:
        self._unwanted.set()
        for future, size in self._asleep.items():
            try:
                future.result()
            except StoppedError:
                if self._lab.stop.is_set():
                    raise
                with self._lab.editing():
                    self._cell.cut_short.append(size)

    def _next(self) -> list[Attempt]:
        cell, space = self._cell, self._space
        readings = _readings(cell, space)
        failed = {reading.size for reading in readings if reading.outcome is not Outcome.FIT}
        presumed = set(self._asleep.values()) - failed
        readings = [reading for reading in readings if reading.size not in presumed]
        readings += [Reading(size, Outcome.OOM) for size in presumed]
        low, high = bounds(readings)
        size, hasty = next_size(readings, space), False
        decisive = self._steady and low and high and (size is None or low >= CLOSE * high.size)
        if decisive and (seeds := repeats_due(cell, low)):
            self._lab.progress.update(cell.id, f"repeating {low}, which decides a verdict")
            return [Attempt(low, seed=seed) for seed in seeds]
        if size is not None:
            # One whose failure would end the search gets the wait, which saves repeating it.
            hasty = self._can_hurry and not _haste_misled(cell) and not space.narrow(low, size)
        elif high and high.size not in presumed and counted_trials(cell, space)[high.size].hasty:
            size = high.size  # only a trial that had the wait may close a bracket
        else:
            return []
        bracket = f"{low or '?'} fits, {f'{high.size} {high.outcome}' if high else '? fails'}"
        self._lab.progress.update(cell.id, f"{bracket}; trying {size}")
        return [Attempt(size, hasty=hasty)]
