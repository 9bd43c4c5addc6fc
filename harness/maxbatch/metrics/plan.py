"""Takes a group through its metrics in order, and gives the verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Finding, Group, Metric, Order, Subject, why_not_comparable
from maxbatch.results.format import Cell, CellReference, Comparison, Run, Status, Verdict


def _update(subject: Subject, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(subject.cell, name, value)


@dataclass(eq=False)
class Plan:
    group: Group
    metrics: Sequence[Metric]
    stage: int = 0

    def advance(self, changed: Iterable[Subject]) -> tuple[list[Order], list[Order]]:
        """The trials to start and those to end, now that `changed` have news."""
        group = self.group
        for metric in self.metrics[self.stage :]:
            start: list[Order] = []
            end: list[Order] = []
            for subject in changed:
                usable = not subject.is_stored and subject.cell.status is not Status.UNAVAILABLE
                if usable and metric.applies(subject.model):
                    _update(subject, metric.summary(subject, group))
                    wanted = metric.next_trials(subject, group) if subject.can_run else []
                    start += [(subject, attempt) for attempt in wanted]
                    end += [(subject, attempt) for attempt in metric.abandoned(subject, group)]
            is_busy = any(subject.is_busy for subject in group.subjects)
            if not (start or is_busy) and metric.applies(group.subjects[0].model):
                start = metric.comparing_trials(group)
            if start or any(subject.running for subject in group.subjects):
                return start, end
            for subject, fields in metric.last_fields(group):
                _update(subject, fields)
            self.stage, changed = self.stage + 1, group.subjects
        return [], []


def _why_unlike_processors(run: Run, before: Cell, after: Cell, earlier: str) -> str | None:
    """Where a stored cell lacks its instructions, oneDNN's default is the one sign of them."""
    if not earlier or before.instructions is not None or after.instructions is None:
        return None
    records = run.environment_of(before, earlier), run.environment_of(after)
    if {record.facts.get("oneDNN") for record in records} == {"on", "off"}:
        return "Only one was measured with oneDNN, so the processors may be of different kinds."
    return None


def compare(run: Run, before: Cell, after: Cell, earlier: str = "") -> list[Comparison]:
    """By each of `after`'s metrics. `earlier` is the id of `before`'s run, if that is another."""
    reason = why_not_comparable(before, after)
    reason = reason or _why_unlike_processors(run, before, after, earlier)
    return [
        Comparison(
            before=CellReference(run=earlier or run.id, cell=before.id),
            after=CellReference(run=run.id, cell=after.id),
            metric=name,
            **vars(
                Finding(Verdict.NOT_COMPARABLE, reason=reason)
                if reason
                else METRICS[name].judge(before, after, run.threshold, stored=bool(earlier))
            ),
        )
        for name in after.metrics()
    ]
