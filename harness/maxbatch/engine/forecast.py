"""How long a run has left, going by the pace of the trials that have ended."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from maxbatch.engine import Progress
from maxbatch.engine.group_run import GroupRun
from maxbatch.engine.scheduler import Kind

# For one cell and metric. The default sweep's cells take 8 to 16.
USUAL_TRIALS = 12
# About what each part of a task takes, where building an environment counts as a trial.
BISECTION_TRIALS, STEP_TRIALS, PAIR_TRIALS, RECOVERY_TRIALS, SCRIPT_TRIALS = 55, 5, 18, 70, 4
# Fewer say too little of the pace.
LEAST_TRIALS = 8


@dataclass
class Forecast:
    progress: Progress
    groups: Sequence[GroupRun] = ()  # those being measured
    later: int = 0  # about how many trials come after this part of the task
    _first: float = 0  # when the first trial ended, which leaves out the first downloads
    _told: float = 0
    _ended: int = 0
    _part_ends: int = 0

    def expect(self, trials: int) -> None:
        """About so many are left of this part of the task."""
        self._part_ends = self._ended + trials

    def count(self, kind: Kind) -> None:
        """A job of that kind has ended."""
        if kind == "build" and not self._ended:
            return
        now = time.monotonic()
        self._first, self._ended = self._first or now, self._ended + 1
        if self._ended >= LEAST_TRIALS and now - self._told >= 1:
            left = max(sum(map(_trials_left, self.groups)), self._part_ends - self._ended)
            self._told = now
            self.progress.time_left((now - self._first) / (self._ended - 1) * (left + self.later))


def _trials_left(group: GroupRun) -> int:
    """A group that is over its share is taken to have a round or two to go."""
    if group.is_done:
        return 0
    specs = [spec for spec in group.request.cells if spec.id not in group.request.unchosen]
    usual = USUAL_TRIALS * sum(len(spec.model.measure) for spec in specs)
    done = sum(len(place.measurement.trials) for place in group.places)
    return max(usual - done, 2 * sum(len(place.running) for place in group.places))
