"""Tells whether a change is there: thoroughly between two environments, or quickly for a third."""

import math
from concurrent.futures import wait
from dataclasses import dataclass, field

from maxbatch.compare.judge import compare
from maxbatch.culprit.bench import Bench
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec
from maxbatch.measure.halving import Answer
from maxbatch.results.format import Cell, Comparison, Metric, Outcome, Status, Timing, Verdict
from maxbatch.sweep.bracket import find_bracket
from maxbatch.sweep.leaks import follow_leak
from maxbatch.sweep.sizes import Side, settle_pairs
from maxbatch.sweep.timing import time_pair
from maxbatch.sweep.trials import start_trial
from maxbatch.trial.attempt import Attempt

CHANGES = (Verdict.REGRESSION, Verdict.IMPROVEMENT)


@dataclass(frozen=True)
class Span:
    """Two environments, and how they compare."""

    before: EnvironmentSpec
    after: EnvironmentSpec
    comparison: Comparison

    @property
    def differs(self) -> bool:
        return self.comparison.verdict in CHANGES


@dataclass
class Oracle:
    bench: Bench
    metric: Metric
    size: int | None  # for leaks and step time
    _searched: set[str] = field(default_factory=set)

    def judge(
        self, before: EnvironmentSpec, after: EnvironmentSpec, like: Span | None = None
    ) -> Span:
        """By the rules of a sweep. These two are expected to resemble the ends of `like`."""
        bench, lab = self.bench, self.bench.lab
        lab.each(bench.install, (before, after))
        specs = [bench.ready(each) for each in (before, after)]
        sides = [Side(spec, bench.cell(spec.environment)) for spec in specs if spec]
        if len(sides) == 2:
            if self.metric == "max" or not self.size:
                hints = map(bench.cell, (like.before, like.after) if like else (before, after))
                self._brackets(list(zip(sides, hints, strict=True)))
            if self.metric == "max":
                settle_pairs(lab, [(sides[0], sides[1])])
            else:
                self._follow(sides[0], sides[1])
        for each in (before, after):
            bench.is_sound(each)
        return Span(
            before, after, compare(lab.run, bench.cell(before), bench.cell(after), self.metric)
        )

    def _brackets(self, sides: list[tuple[Side, Cell]]) -> None:
        """Each side comes with the cell that it should resemble."""
        lab = self.bench.lab
        with lab.workers() as pool:
            searches = [
                pool.submit(
                    find_bracket, lab, side.spec, side.cell, None if like is side.cell else like
                )
                for side, like in sides
                if side.cell.id not in self._searched or side.cell.status is Status.UNFINISHED
            ]
            wait(searches)
        for search in searches:
            search.result()  # outside the block, so that a change of meter stops nothing else
        self._searched |= {side.cell.id for side, _ in sides}

    def _follow(self, before: Side, after: Side) -> None:
        lab, step = self.bench.lab, self.bench.model.step
        if not self.size:
            half = min(before.cell.max or 0, after.cell.max or 0) // 2
            self.size = max(half - half % step, step)
        size = self.size
        if self.metric == "leak":
            lab.each(
                lambda side: follow_leak(lab, side.spec, side.cell, size),
                (before, after),
                lab.slots.busy,
            )
        else:
            for side in (before, after):
                side.cell.time = side.cell.time or Timing(size=size)
            time_pair(lab, (before.spec, before.cell, size), (after.spec, after.cell, size))

    def has_change(self, spec: EnvironmentSpec, span: Span) -> tuple[Answer, str]:
        """Whether `spec` is like the span's far end. Where that cannot be told, also why."""
        if self.metric == "max":
            return self._at_witness(spec, span)
        found = self.judge(span.before, spec).comparison
        if found.verdict is Verdict.NOT_COMPARABLE or (
            found.verdict is Verdict.INCONCLUSIVE and found.change is None
        ):
            return None, self.bench.cell(spec).reason or found.reason
        if self.metric == "leak":
            return found.verdict is span.comparison.verdict, ""
        return share(found, span.comparison) >= 0.5, ""

    def _at_witness(self, spec: EnvironmentSpec, span: Span) -> tuple[Answer, str]:
        bench, size = self.bench, span.comparison.witness or 0
        known = any(
            t.size == size for t in bench.cell(spec).trials_for("search")
        ) and bench.is_proved(spec)
        if not known and (wanted := bench.ready(spec)):
            self._try(wanted, size)
        cell = bench.cell(spec)
        if not bench.is_sound(spec):
            return None, cell.reason
        trial = [t for t in cell.trials_for("search") if t.size == size][-1]
        if trial.outcome not in (Outcome.FIT, Outcome.OOM):
            with bench.lab.editing():
                cell.status, cell.reason = (
                    Status.FAILED,
                    f"At {cell.search} {size}: {trial.message}",
                )
            return None, cell.reason
        return (trial.outcome is Outcome.OOM) == (span.comparison.verdict is Verdict.REGRESSION), ""

    def _try(self, wanted: CellSpec, size: int) -> None:
        lab, cell = self.bench.lab, self.bench.cell(wanted.environment)
        lab.progress.update(cell.id, f"trying the witness, {size}")
        trial = start_trial(lab, wanted, cell, Attempt(size)).future.result()
        lab.progress.finish(cell.id, f"{size}: {trial.outcome}")


def share(part: Comparison, whole: Comparison) -> float:
    """How much of the whole change the part is, on a scale where changes in a row add up."""
    if (
        part.change is None
        or whole.change is None
        or min(part.change, whole.change) <= -1
        or not whole.change
    ):
        return 1
    return math.log1p(part.change) / math.log1p(whole.change)
