"""Tells whether a change is there: thoroughly between two environments, or quickly for a third."""

import math
from dataclasses import dataclass, replace
from typing import Any

from maxbatch.culprit.halving import Answer
from maxbatch.engine.engine import Engine
from maxbatch.engine.group_run import Request
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, ModelSpec, cell_id
from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Attempt, Group, Subject
from maxbatch.metrics.size.metric import LargestSize
from maxbatch.results.format import Cell, Comparison, Environment, Outcome, Status, Trial, Verdict


@dataclass(frozen=True)
class ComparedPair:
    before: EnvironmentSpec
    after: EnvironmentSpec
    comparison: Comparison

    @property
    def differs(self) -> bool:
        return self.comparison.verdict.is_change


@dataclass
class OneSize(LargestSize):
    """One trial in place of a search."""

    size: int

    def trial(self, cell: Cell) -> Trial | None:
        return next((t for t in cell.trials_for("search")[::-1] if t.size == self.size), None)

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        return [] if subject.running or self.trial(subject.cell) else [Attempt(self.size)]

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        if not (trial := self.trial(subject.cell)) or trial.outcome in (Outcome.FIT, Outcome.OOM):
            return {}
        reason = f"At {subject.cell.search} {self.size}: {trial.message}"
        return {"status": Status.FAILED, "reason": reason}


@dataclass
class EnvironmentComparer:
    engine: Engine
    model: ModelSpec  # it measures one metric

    def __post_init__(self) -> None:
        self.metric, self.run = self.model.measure[0], self.engine.run
        self.pool = self.engine.environments

    def cell(self, spec: EnvironmentSpec) -> Cell:
        return self.engine.cells[cell_id(self.model.name, spec.name)]

    def record(self, spec: EnvironmentSpec) -> Environment:
        return self.pool.records[spec.name]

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
        if self.metric != "max" and (result := getattr(self.cell(before), self.metric)):
            self.model = replace(self.model, size=result.size)
        return ComparedPair(before, after, comparison)

    def matches_new_side(self, spec: EnvironmentSpec, pair: ComparedPair) -> tuple[Answer, str]:
        """Where that cannot be told, also why."""
        whole = pair.comparison
        if whole.witness:
            return self._at_witness(spec, pair, OneSize(whole.witness))
        found = self.compare(pair.before, spec).comparison
        if found.verdict is Verdict.NOT_COMPARABLE or (
            found.verdict is Verdict.INCONCLUSIVE and found.change is None
        ):
            return None, self.cell(spec).reason or found.reason
        if whole.change is None:
            return found.verdict is whole.verdict, ""
        return share_of_change(found, whole) >= 0.5, ""

    def _at_witness(
        self, spec: EnvironmentSpec, pair: ComparedPair, witness: OneSize
    ) -> tuple[Answer, str]:
        self.engine.compare(Request([CellSpec(spec, self.model)], [], [witness]))
        trial = witness.trial(cell := self.cell(spec))
        if not trial or trial.outcome not in (Outcome.FIT, Outcome.OOM):
            return None, cell.reason
        self.pool.progress.say(f"{cell.id}: {trial.size}: {trial.outcome}")
        if cell.outside_pool and not self.cell(pair.before).outside_pool:
            return None, f"The meter of the ends cannot see it: {cell.outside_pool}."
        return (trial.outcome is Outcome.OOM) == (pair.comparison.verdict is Verdict.REGRESSION), ""


def share_of_change(part: Comparison, whole: Comparison) -> float:
    """How much of the whole change the part is, on a scale where changes in a row add up."""
    if part.change is None or not whole.change or min(part.change, whole.change) <= -1:
        return 1
    return math.log1p(part.change) / math.log1p(whole.change)
