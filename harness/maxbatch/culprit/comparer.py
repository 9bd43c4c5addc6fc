"""Tells whether a change is there: thoroughly between two environments, or quickly for a third."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from maxbatch.engine.engine import Engine
from maxbatch.engine.group_run import Request
from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, ModelSpec, cell_id
from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Attempt, Group, Subject
from maxbatch.metrics.size.metric import LargestSize
from maxbatch.publish.scan import safe_to_show
from maxbatch.results.differences import differences
from maxbatch.results.format import (
    Cell,
    Change,
    Comparison,
    Culprit,
    Environment,
    Mark,
    Outcome,
    Status,
    Trial,
    Verdict,
)

SHORT = 12  # characters of a commit's name
# Whether a version on this side has the change.
HAS_CHANGE = {"before": False, "after": True}


@dataclass(frozen=True)
class ComparedPair:
    before: EnvironmentSpec
    after: EnvironmentSpec
    comparison: Comparison
    differences: list[Change]

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict


class Found(NamedTuple):
    culprit: Culprit
    pair: ComparedPair  # the comparison that confirms it


@dataclass
class OneSize(LargestSize):
    """One trial in place of a search."""

    size: int
    steps: int | None = None

    def trial(self, cell: Cell) -> Trial | None:
        return next((t for t in cell.trials_for("search")[::-1] if t.size == self.size), None)

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        return (
            []
            if subject.running or self.trial(subject.cell)
            else [Attempt(self.size, steps=self.steps)]
        )

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        if not (trial := self.trial(subject.cell)) or trial.outcome in (Outcome.FIT, Outcome.OOM):
            return {}
        reason = f"At {subject.cell.search} {self.size}: {trial.message}"
        return {"status": Status.FAILED, "reason": reason}


class EnvironmentComparer:
    def __init__(self, engine: Engine, model: ModelSpec) -> None:
        self.engine, self.run, self.pool = engine, engine.run, engine.environments
        self.model, self.metric = model, METRICS[model.measure[0]]
        self.say = self.pool.progress.say

    def cell(self, spec: EnvironmentSpec) -> Cell:
        return self.engine.cells[cell_id(self.model.name, spec.name)]

    def install(self, *specs: EnvironmentSpec) -> list[Environment]:
        self.pool.install_all(specs)
        for spec in specs:
            if problem := self.pool.records[spec.name].problem:
                raise UnavailableError(f"{spec.name} is unavailable: {problem}")
        return [self.pool.records[spec.name] for spec in specs]

    def uninstall(self, mark: Mark | None) -> None:
        if mark and mark.cell:
            self.pool.release(self.engine.cells[mark.cell].environment)

    def compare(
        self, before: EnvironmentSpec, after: EnvironmentSpec, like: ComparedPair | None = None
    ) -> ComparedPair:
        """By the rules of a sweep. These two are expected to resemble the ends of `like`."""
        cells = CellSpec(before, self.model), CellSpec(after, self.model)
        ids = cells[0].id, cells[1].id
        hints = zip(ids, (like.before, like.after), strict=True) if like else ()
        expected = {name: self.cell(end).model_copy() for name, end in hints}
        request = Request(cells, [ids], list(METRICS.values()), expected=expected)
        (comparison,) = self.engine.compare(request)
        # What the ends were measured with, every version between them is.
        self.engine.meters.asked = self.cell(before).meter
        if size := getattr(getattr(self.cell(before), self.metric.name), "size", None):
            self.model = replace(self.model, size=size)
        records = self.pool.records[before.name], self.pool.records[after.name]
        return ComparedPair(before, after, comparison, differences(*records))

    def found(self, pair: ComparedPair, changes: list[Change], moved: list[Change]) -> Found:
        by_need = pair.comparison.rests_on_need
        culprit = Culprit(
            changes=changes,
            moved=moved,
            direction="regression" if pair.verdict is Verdict.REGRESSION else "improvement",
            model=self.model.name,
            metric="need" if by_need else self.metric.name,
            change=pair.comparison.need_change if by_need else pair.comparison.change,
        )
        return Found(culprit, pair)

    def say_subject(self, commit: str, subject: str) -> None:
        """The public files lack the subject without --with-source, so the terminal gives it."""
        self.say(f"{commit[:SHORT]}: {safe_to_show(subject, self.pool.matrix)}")

    def side_of(self, label: str, make: Callable[[], EnvironmentSpec], pair: ComparedPair) -> Mark:
        """Which end of the pair an environment resembles, or why that cannot be told."""
        mark = Mark(label=label, side="skipped")
        try:
            if (spec := make()) in (pair.before, pair.after):
                return Mark(label=label, side="after" if spec == pair.after else "before")
            mark.cell = cell_id(self.model.name, spec.name)
            mark.side = "after" if self._matches_new_side(spec, pair) else "before"
        except UnavailableError as error:
            mark.reason = error.summary
            self.say(f"{label} is skipped")
        return mark

    def _matches_new_side(self, spec: EnvironmentSpec, pair: ComparedPair) -> bool:
        if pair.comparison.witness:
            steps = max(self.cell(end).steps for end in (pair.before, pair.after))
            runs_out = self._runs_out(spec, OneSize(pair.comparison.witness, steps))
            if (unseen := self.cell(spec).outside_pool) and not self.cell(pair.before).outside_pool:
                raise UnavailableError(f"The meter of the ends cannot see it: {unseen}.")
            return runs_out == (pair.verdict is Verdict.REGRESSION)
        part = self.compare(pair.before, spec)
        is_unknown = part.verdict is Verdict.INCONCLUSIVE and part.comparison.change is None
        if is_unknown or part.verdict is Verdict.NOT_COMPARABLE:
            raise UnavailableError(self.cell(spec).reason or part.comparison.reason)
        if pair.comparison.change is None:
            return part.verdict is pair.verdict
        return share_of_change(part, pair) >= 0.5

    def _runs_out(self, spec: EnvironmentSpec, witness: OneSize) -> bool:
        self.engine.compare(Request([CellSpec(spec, self.model)], [], [witness]))
        trial = witness.trial(cell := self.cell(spec))
        if not trial or trial.outcome not in (Outcome.FIT, Outcome.OOM):
            raise UnavailableError(cell.reason)
        self.say(f"{cell.id}: {trial.size}: {trial.outcome}")
        return trial.outcome is Outcome.OOM


def share_of_change(part: ComparedPair, whole: ComparedPair) -> float:
    """How much of the whole change the part is, on a scale where changes in a row add up."""
    some, total = part.comparison.change, whole.comparison.change
    if whole.comparison.rests_on_need:
        some, total = part.comparison.need_change, whole.comparison.need_change
    if some is None or not total or min(some, total) <= -1:
        return 1
    return math.log1p(some) / math.log1p(total)
