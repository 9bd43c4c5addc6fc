"""One trial in place of a search: enough to tell which side a version is on."""

from dataclasses import dataclass
from typing import Any

from maxbatch.metrics.base import Attempt, Group, Subject
from maxbatch.metrics.size.metric import LargestSize
from maxbatch.results.format import Cell, Purpose, Status, Trial


@dataclass
class OneTrial(LargestSize):
    size: int
    steps: int | None = None
    purpose: Purpose = "search"

    def applies(self, model: object) -> bool:
        return True

    def _trials(self, cell: Cell) -> list[Trial]:
        return [trial for trial in cell.trials_for(self.purpose) if trial.size == self.size]

    def trial(self, cell: Cell) -> Trial | None:
        """An error while recording may be the recorder's, and so does not count."""
        counted = (t for t in self._trials(cell)[::-1] if t.outcome.is_answer or not t.records)
        return next(counted, None)

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        if subject.running or self.trial(subject.cell):
            return []
        attempt = Attempt(self.size, self.purpose, steps=self.steps)
        if self.purpose != "profile":
            return [attempt]
        records = subject.can_record and subject.cell.meter == "allocator"
        return [attempt._replace(records=records and not self._trials(subject.cell))]

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        if not (trial := self.trial(subject.cell)) or trial.outcome.is_answer:
            return {}
        reason = f"At {subject.cell.search} {self.size}: {trial.message}"
        return {"status": Status.FAILED, "reason": reason}
