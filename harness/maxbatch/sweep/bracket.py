"""Drives one cell's search, and sits through as few of the pool's 10 s waits as it can."""

from concurrent.futures import Future

from maxbatch.compare.conditions import unlike
from maxbatch.matrix.specs import CellSpec
from maxbatch.measure.growth import exponent
from maxbatch.measure.search import Reading, Space, bounds, edge, fitted_peaks, next_size
from maxbatch.report.words import cell_summary
from maxbatch.results.format import Cell, Outcome, Trial
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import is_proved
from maxbatch.sweep.trials import start_trial
from maxbatch.trial.attempt import Attempt


def find_bracket(lab: Lab, spec: CellSpec, cell: Cell, like: Cell | None = None) -> None:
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
    _Search(lab, spec, cell, space).run()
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
        Reading(t.size, t.outcome, t.need_bytes(cell.device), hopeless=t.before_build)
        for t in counted_trials(cell, space).values()
    ]


class _Search:
    """A trial that has fallen asleep is presumed to be an OOM until it says otherwise."""

    def __init__(self, lab: Lab, spec: CellSpec, cell: Cell, space: Space) -> None:
        self._lab, self._spec, self._cell, self._space = lab, spec, cell, space
        self._asleep: dict[int, Future[Trial]] = {}
        self._presumed: set[int] = set()
        self._presume = True  # until a model turns out to sleep for reasons of its own
        ready = lab.runners[spec.environment.name].ready
        pooled = (cell.device, cell.meter, ready.framework) == ("gpu", "allocator", "tensorflow")
        self._can_hurry = pooled and not ready.tensorflow_before("2.15")

    def run(self) -> None:
        while True:
            self._collect(wait=not self._presume)
            if attempt := self._next():
                pending = start_trial(self._lab, self._spec, self._cell, attempt)
                self._asleep[attempt.size] = pending.until_asleep().future
            elif self._asleep:
                self._collect(wait=True)
            else:
                return

    def _collect(self, *, wait: bool) -> None:
        for size, future in list(self._asleep.items()):
            if wait or future.done():
                outcome = future.result().outcome
                del self._asleep[size]
                self._presume &= not (size in self._presumed and outcome is not Outcome.OOM)

    def _next(self) -> Attempt | None:
        cell, space = self._cell, self._space
        readings = _readings(cell, space)
        presumed = self._asleep.keys() - {reading.size for reading in readings}
        self._presumed |= presumed
        readings += [Reading(size, Outcome.OOM) for size in presumed]
        low, high = bounds(readings)
        size, hasty = next_size(readings, space), False
        if size is not None:
            # One whose failure would end the search gets the wait, which saves repeating it.
            hasty = self._can_hurry and not _haste_misled(cell) and not space.narrow(low, size)
        elif high and high.size not in presumed and counted_trials(cell, space)[high.size].hasty:
            size = high.size  # only a trial that had the wait may close a bracket
        else:
            return None
        bracket = f"{low or '?'} fits, {f'{high.size} {high.outcome}' if high else '? fails'}"
        self._lab.progress.update(cell.id, f"{bracket}; trying {size}")
        return Attempt(size, hasty=hasty)
