"""Tells whether a change is there: thoroughly between two environments, or quickly for a third."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from maxbatch.culprit.one_trial import OneTrial
from maxbatch.engine.engine import Engine
from maxbatch.engine.group_run import Request
from maxbatch.engine.scheduler import Job
from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, ModelSpec
from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Metric
from maxbatch.metrics.need.estimate import need_at
from maxbatch.metrics.need.verdict import shift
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
    Trial,
    Verdict,
)

SHORT = 12  # characters of a commit's name
# Whether a version on this side has the change.
HAS_CHANGE = {"before": False, "after": True}

Make = Callable[[], EnvironmentSpec]  # raises UnavailableError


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


class Scale(NamedTuple):
    """A profile that tells two ends apart, and the logarithm of what each needs in it."""

    profile: OneTrial
    before: float
    after: float


class EnvironmentComparer:
    def __init__(self, engine: Engine, model: ModelSpec) -> None:
        self.engine, self.run, self.pool = engine, engine.run, engine.environments
        self.model, self.metric = model, METRICS[model.measure[0]]
        self.say, self.expect = self.pool.progress.say, engine.forecast.expect
        self._ahead: set[str] = set()  # environments that were started in case they come next
        self._scales: dict[tuple[str, str], Scale | None] = {}

    def _id(self, spec: EnvironmentSpec) -> str:
        return CellSpec(spec, self.model).id

    def cell(self, spec: EnvironmentSpec) -> Cell:
        return self.engine.cells[self._id(spec)]

    def imported(self) -> set[str]:
        """The packages that the model has imported anywhere. Empty where that is not known."""
        return {name for each in self.engine.places.values() for name in each.measurement.imported}

    def install(self, *specs: EnvironmentSpec) -> list[Environment]:
        self.pool.install_all(specs)
        for spec in specs:
            if problem := self.pool.records[spec.name].problem:
                raise UnavailableError(f"{spec.name} is unavailable: {problem}")
        return [self.pool.records[spec.name] for spec in specs]

    def install_ends(self, *specs: EnvironmentSpec) -> None:
        """These stay in the cache, and settle the meter. Every later one is temporary."""
        records = self.install(*specs)
        self.pool.is_temporary = True
        self.engine.meters.consider(zip(specs, records, strict=True) if self.model.file else ())

    def uninstall(self, mark: Mark | None) -> None:
        if mark and mark.cell:
            self.pool.release(self.engine.cells[mark.cell].environment)

    def measure(
        self,
        specs: Sequence[EnvironmentSpec],
        metrics: Sequence[Metric] = (),
        expected: Mapping[str, Cell] | None = None,
    ) -> list[Comparison]:
        """Each against the first, by the rules of a sweep unless other `metrics` are given."""
        cells = [CellSpec(spec, self.model) for spec in specs]
        pairs = [(cells[0].id, cell.id) for cell in cells[1:]]
        request = Request(cells, pairs, metrics or list(METRICS.values()), expected=expected or {})
        comparisons = self.engine.compare(request)
        # What the first environments were measured with, every later one is.
        self.engine.meters.asked = self.cell(specs[0]).meter
        return comparisons

    def try_each(self, specs: Iterable[EnvironmentSpec], one: OneTrial) -> None:
        self.engine.compare(Request([CellSpec(spec, self.model) for spec in specs], [], [one]))

    def compare(
        self, before: EnvironmentSpec, after: EnvironmentSpec, like: ComparedPair | None = None
    ) -> ComparedPair:
        """These two are expected to resemble the ends of `like`."""
        self._drop_ahead(before, after)
        hints = zip((before, after), (like.before, like.after), strict=True) if like else ()
        expected = {self._id(spec): self.cell(end).model_copy() for spec, end in hints}
        (comparison,) = self.measure([before, after], expected=expected)
        if size := getattr(getattr(self.cell(before), self.metric.name), "size", None):
            self.model = replace(self.model, size=size)
        records = self.pool.records[before.name], self.pool.records[after.name]
        return ComparedPair(before, after, comparison, differences(*records))

    def change_between(
        self, before: EnvironmentSpec, after: EnvironmentSpec, whole: ComparedPair, back: float
    ) -> ComparedPair | None:
        """Their comparison, if it is a change. A profile spares it where they are plainly alike.

        One that goes against the whole counts only from the share `back` of that.
        """
        if before == after:
            return None
        if scale := self._scale(whole):
            rise = self._level(after, scale, whole) - self._level(before, scale, whole)
            # The order of ops varies between processes, and so the need that stands for a cell.
            ours, theirs = (self._levels(spec, scale) for spec in (before, after))
            gaps = [rise, *(one - other for one in ours for other in theirs)]
            is_alike = min(map(abs, gaps)) < self.run.threshold / 2
            if is_alike or -back < rise / (scale.after - scale.before) < 0:
                return None
        part = self.compare(before, after)
        counts = part.verdict is whole.verdict or abs(share_of_change(part, whole)) >= back
        return part if part.verdict.is_change and counts else None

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

    def side_of(
        self, label: str, make: Make, pair: ComparedPair, upcoming: Iterable[Make] = ()
    ) -> Mark:
        """Which end of the pair an environment resembles, or why that cannot be told.

        Those that may come next are installed while its trial runs.
        """
        mark = Mark(label=label, side="skipped")
        try:
            if (spec := make()) in (pair.before, pair.after):
                return Mark(label=label, side="after" if spec == pair.after else "before")
            mark.cell = self._id(spec)
            self._drop_ahead(spec)
            self.pool.install_all([] if self.pool.record(spec) else [spec])
            # One that has no runner has had its trial before this run was resumed, or is broken.
            for each in upcoming if spec.name in self.pool.runners else ():
                job = Job("build", functools.partial(_made, each), self._install_ahead)
                self.pool.scheduler.submit(job)
            mark.side = "after" if self._matches_new_side(spec, pair) else "before"
        except UnavailableError as error:
            mark.reason = error.summary
            self.say(f"{label} is skipped")
        return mark

    def _install_ahead(self, spec: EnvironmentSpec | None) -> None:
        if spec and not self.pool.record(spec):
            self._ahead.add(spec.name)
            self.pool.start_building(spec)

    def _drop_ahead(self, *wanted: EnvironmentSpec) -> None:
        for name in self._ahead - {spec.name for spec in wanted}:
            self.pool.release(name)
        self._ahead.clear()

    def _scale(self, pair: ComparedPair) -> Scale | None:
        """None unless the need shows the change, in every process."""
        if (key := (pair.before.name, pair.after.name)) not in self._scales:
            self._scales[key], ends = None, (self.cell(pair.before), self.cell(pair.after))
            size, step = pair.comparison.need_size, ends[0].step
            moved = size and shift(*ends, self.run.threshold)
            if size and moved and moved.is_apart and moved.leaning is pair.verdict:
                size = max(size // 2 // step, 1) * step
                profile = OneTrial(size, max(end.steps for end in ends), "profile")
                old, new = (math.log(need_at(end, size) or 1) for end in ends)
                if (new - old) * math.copysign(1, -moved.change) >= self.run.threshold / 2:
                    self._scales[key] = Scale(profile, old, new)
        return self._scales[key]

    def _level(self, spec: EnvironmentSpec, scale: Scale, pair: ComparedPair) -> float:
        """The logarithm of its need at the scale's size, or of the budget if it runs out."""
        known = self.engine.cells.get(self._id(spec))
        if not (known and known.need):
            self._one_trial(spec, scale.profile, pair)
        cell = self.cell(spec)
        return math.log(need_at(cell, scale.profile.size) or cell.budget_bytes)

    def _levels(self, spec: EnvironmentSpec, scale: Scale) -> list[float]:
        """The same for each process that its need was read in."""
        lines = need.processes if (need := self.cell(spec).need) else []
        return [math.log(max(line.at(scale.profile.size), 1)) for line in lines]

    def _matches_new_side(self, spec: EnvironmentSpec, pair: ComparedPair) -> bool:
        if scale := self._scale(pair):
            level = self._level(spec, scale, pair)
            return abs(level - scale.after) < abs(level - scale.before)
        if pair.comparison.witness:
            steps = max(self.cell(end).steps for end in (pair.before, pair.after))
            trial = self._one_trial(spec, OneTrial(pair.comparison.witness, steps), pair)
            return (trial.outcome is Outcome.OOM) == (pair.verdict is Verdict.REGRESSION)
        part = self.compare(pair.before, spec)
        is_unknown = part.verdict is Verdict.INCONCLUSIVE and part.comparison.change is None
        if is_unknown or part.verdict is Verdict.NOT_COMPARABLE:
            raise UnavailableError(self.cell(spec).reason or part.comparison.reason)
        if pair.comparison.change is None:
            return part.verdict is pair.verdict
        return share_of_change(part, pair) >= 0.5

    def _one_trial(self, spec: EnvironmentSpec, one: OneTrial, pair: ComparedPair) -> Trial:
        self.try_each([spec], one)
        return self.answer(spec, one, pair.before)

    def answer(self, spec: EnvironmentSpec, one: OneTrial, like: EnvironmentSpec) -> Trial:
        """The trial that has run. Raises UnavailableError unless it can be set beside `like`'s."""
        trial = one.trial(cell := self.cell(spec))
        if not (trial and trial.outcome.is_answer):
            raise UnavailableError(cell.reason)
        if cell.outside_pool and not self.cell(like).outside_pool:
            raise UnavailableError(f"The meter cannot see it: {cell.outside_pool}.")
        return trial


def _made(make: Make, _: object) -> EnvironmentSpec | None:
    with contextlib.suppress(UnavailableError):
        return make()
    return None


def share_of_change(part: ComparedPair, whole: ComparedPair) -> float:
    """How much of the whole change the part is, on a scale where changes in a row add up."""
    some, total = part.comparison.change, whole.comparison.change
    if whole.comparison.rests_on_need:
        some, total = part.comparison.need_change, whole.comparison.need_change
    if some is None or not total or min(some, total) <= -1:
        return 1
    return math.log1p(some) / math.log1p(total)
