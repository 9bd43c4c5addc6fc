"""Tries remedies on one cell: a trial of each, a search of those that help, and then their time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer, Make
from maxbatch.culprit.one_trial import OneTrial
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.resolve import versions
from maxbatch.frameworks import FRAMEWORKS, family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.metrics.step_time import StepTime, timed_change
from maxbatch.remedy.catalogue import Entry, applicable
from maxbatch.remedy.options import Option, options_of, with_tf_keras
from maxbatch.remedy.releases import other_releases
from maxbatch.results.format import Cell, Change, Outcome, Remedy, Tried, Verdict


class RoughTime(StepTime):
    """One process a side, taking turns: enough for a figure, and too few for a verdict."""

    rounds = most_rounds = 1

    def applies(self, model: object) -> bool:
        return True


class RemedyTrials:
    def __init__(
        self,
        comparer: EnvironmentComparer,
        candidates: Candidates,
        start: EnvironmentSpec,
        target: int,
    ) -> None:
        self._comparer, self._candidates = comparer, candidates
        self._start, self._target, self._cell = start, target, comparer.cell(start)
        self._specs: dict[Option, EnvironmentSpec] = {}
        self._remedies: dict[Option, Remedy] = {}

    def run(self, loss: ComparedPair | None, blamed: Sequence[Change]) -> None:
        comparer, cell = self._comparer, self._cell
        options = list(self._options(loss, blamed))
        # A size that the cell cannot reach by luck.
        least = (cell.first_oom or self._target) * (1 + comparer.run.threshold)
        size = min(math.ceil(least / cell.step) * cell.step, self._target)
        names = ", ".join(option.name for option in options) or "nothing, since no remedy applies"
        comparer.say(f"Trying {cell.search} {size} with {names}")
        self._search(self._mildest(self._fitting(options, size)))
        if not any(each.recovers for each in self._remedies.values()):
            self._combine()
        if cell.max and self._remedies:
            self._time()

    def _time(self) -> None:
        comparer, step, has_pool = self._comparer, self._cell.step, self._cell.meter == "allocator"
        # A timed process keeps what it frees, so its resident memory may well be twice as much.
        size = max((self._cell.max or 0) // (2 if has_pool else 4) // step, 1) * step
        comparer.model = replace(comparer.model, size=size)
        comparer.say("Timing a step with each")
        comparer.measure([self._start, *map(self._spec, self._remedies)], [RoughTime()])
        for option, remedy in list(self._remedies.items()):
            cell = self._cell_of(option)
            remedy.step_change = timed_change(self._cell, cell)
            # These run many more steps than any other trial.
            if has_pool and any(
                t.outcome is Outcome.OOM for t in cell.trials_for("time", self._cell)
            ):
                reason = f"It fits {cell.max} for a few steps, and runs out at {size} after more."
                self._pass_over(option.name, reason)
                del self._remedies[option]
        self._rank()

    def _spec(self, option: Option) -> EnvironmentSpec:
        if option not in self._specs:
            self._specs[option] = option.environment(self._start, self._candidates)
        return self._specs[option]

    def _cell_of(self, option: Option) -> Cell:
        return self._comparer.cell(self._spec(option))

    def _pass_over(self, name: str, reason: str) -> None:
        if recovery := self._comparer.run.recovery:
            recovery.tried.append(Tried(name=name, reason=reason))

    def _options(self, loss: ComparedPair | None, blamed: Sequence[Change]) -> Iterator[Option]:
        comparer, start, seen = self._comparer, self._start, {self._start.name}
        record = comparer.pool.records[start.name]
        makers: list[tuple[str, Callable[[], Option]]] = []
        for entry in applicable(self._cell, record, comparer.imported()):
            if entry.packages == "release":
                others = other_releases(comparer, self._candidates, start, loss, blamed)
                makers += [(f"another {x[0]}", partial(self._release, entry, *x)) for x in others]
            elif entry.packages:
                makers.append((entry.name, partial(with_tf_keras, entry, start, self._candidates)))
            else:
                yield from options_of(entry, record.framework)
        for name, make in makers:
            try:
                if (spec := self._spec(option := make())).name not in seen:
                    seen.add(spec.name)
                    yield option
            except UnavailableError as error:
                self._pass_over(name, error.summary)

    def _release(self, entry: Entry, name: str, make: Make) -> Option:
        """It is named for the package, and for Keras and a framework if they have to follow."""
        lock = (spec := make()).lock or self._candidates.base(spec).lines
        moved = versions([x for x in lock if x not in self._candidates.base(self._start).lines])
        named = [name, *(x for x in moved if x != name and family(x)[0] in ("keras", *FRAMEWORKS))]
        label = " and ".join(f"{family(each)[0]} {moved.get(each, '')}".strip() for each in named)
        return Option(label, (entry,), lock)

    def _fits(self, options: Sequence[Option], size: int) -> dict[Option, str]:
        """For each, why it is of no use at this size, or nothing."""
        comparer, one = self._comparer, OneTrial(size, self._cell.steps)
        comparer.try_each(map(self._spec, options), one)

        def objection(option: Option) -> str:
            try:
                trial = comparer.answer(self._spec(option), one, self._start)
            except UnavailableError as error:
                return error.summary
            if trial.outcome is Outcome.OOM:
                return f"It ran out of memory at {self._cell.search} {size} too."
            facts = comparer.pool.records[self._spec(option).name].facts
            shown = (facts | self._cell_of(option).settings).items()
            return "" if option.shows.items() <= shown else "It did not take effect."

        return {option: objection(option) for option in options}

    def _fitting(self, options: Sequence[Option], size: int) -> list[Option]:
        objections = self._fits(options, size)
        for option, reason in (each for each in objections.items() if each[1]):
            self._pass_over(option.name, reason)
            self._comparer.pool.release(self._spec(option).name)
        return [option for option, reason in objections.items() if not reason]

    def _mildest(self, options: list[Option]) -> list[Option]:
        """Of an entry's values: the first that reaches the target, or else the last."""
        valued = [option for option in options if len(option.entries[0].options) > 1]
        objections = self._fits(valued, self._target)
        chosen = {option.entries[0].name: option for option in valued}
        chosen |= {x.entries[0].name: x for x in reversed(valued) if not objections[x]}
        return [option for option in options if option not in valued or option in chosen.values()]

    def _search(self, options: Sequence[Option]) -> None:
        """Each is compared with the start as in a sweep, so that a gain is no luck."""
        comparer, start = self._comparer, self._cell
        comparisons = comparer.measure([self._start, *map(self._spec, options)])
        verdicts = {each.after.cell: each.verdict for each in comparisons}
        for option in options:
            cell = self._cell_of(option)
            recovers = cell.max is not None and not cell.misses_requirement
            if not cell.max or not (recovers or verdicts.get(cell.id) is Verdict.IMPROVEMENT):
                self._pass_over(option.name, cell.reason or "No gain could be confirmed.")
                continue
            self._remedies[option] = Remedy(
                name=option.name,
                how=option.how(self._candidates.base(self._start).lines if option.lock else ()),
                max=cell.max,
                change=cell.max / start.max - 1 if start.max else None,
                recovers=recovers,
                numbers=option.numbers,
                summary=". ".join(entry.summary for entry in option.entries) + ".",
                cell=cell.id,
            )
        self._rank()

    def _rank(self) -> None:
        ranked = sorted(self._remedies.items(), key=lambda row: (not row[1].recovers, -row[1].max))
        self._remedies = dict(ranked)
        self._comparer.run.remedies = list(self._remedies.values())

    def _combine(self) -> None:
        """The best, with each next one that adds to it."""
        for other in list(self._remedies)[1:]:
            best = next(iter(self._remedies))
            if best.goes_with(other) and not self._remedies[best].recovers:
                self._comparer.say(f"Trying {(both := best.joined(other)).name}")
                size = min(self._cell_of(best).first_oom or self._target, self._target)
                self._search(self._fitting([both], size))
