"""Bisects one line of versions: releases, nightlies or commits."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.halving import Answer, find_boundary
from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Mark, Timeline
from maxbatch.units import count


@dataclass(frozen=True)
class ConfirmedChange:
    """A confirmed change between neighbours, or across versions that had to be skipped."""

    compared: ComparedPair
    first: int
    last: int
    labels: list[str]  # of the whole line

    @property
    def ends(self) -> tuple[str, str]:
        return self.labels[self.first], self.labels[self.last]

    @property
    def skipped(self) -> list[str]:
        return self.labels[self.first + 1 : self.last]


class VersionRange:
    """`labels` runs from the compared's old end to its new end, and `make` gives those between."""

    def __init__(
        self,
        comparer: EnvironmentComparer,
        title: str,
        labels: list[str],
        compared: ComparedPair,
        make: Callable[[str], EnvironmentSpec],
    ) -> None:
        self._comparer, self._labels, self._compared = comparer, labels, compared
        self._make = functools.cache(make)
        timeline = Timeline(
            title=title, marks=[Mark(label=each, side="untried") for each in labels]
        )
        self._title, self._pool, self._marks = title, comparer.pool, timeline.marks
        comparer.run.timelines.append(timeline)

    def _spec(self, position: int) -> EnvironmentSpec:
        ends = {0: self._compared.before, len(self._labels) - 1: self._compared.after}
        return ends.get(position) or self._make(self._labels[position])

    def steps(self) -> list[ConfirmedChange]:
        """Every step that together make up the change, in order."""
        last = len(self._labels) - 1
        self._mark(0, False)
        self._mark(last, True)
        return list(self._steps(0, last, self._compared))

    def _mark(self, position: int, answer: Answer, reason: str = "") -> None:
        mark = self._marks[position]
        if mark.side == "untried":
            mark.side = "skipped" if answer is None else "after" if answer else "before"
            mark.reason = reason

    def _steps(self, first: int, last: int, compared: ComparedPair) -> Iterator[ConfirmedChange]:
        old, new = self._narrow(first, last, compared)
        pair = compared
        if (old, new) != (first, last):
            self._pool.progress.say(
                f"{self._title}: confirming {self._labels[old]} -> {self._labels[new]}"
            )
            pair = self._comparer.compare(self._spec(old), self._spec(new), like=compared)
        if old > first and (rest := self._comparer.compare(compared.before, pair.before)).differs:
            yield from self._steps(first, old, rest)
        if pair.differs:
            yield ConfirmedChange(pair, old, new, self._labels)
        if new < last and (rest := self._comparer.compare(pair.after, compared.after)).differs:
            yield from self._steps(new, last, rest)

    def _narrow(self, first: int, last: int, compared: ComparedPair) -> tuple[int, int]:
        latest: dict[Answer, EnvironmentSpec] = {}

        def ask(offset: int, left: int) -> Answer:
            position, label = first + offset, self._labels[first + offset]
            self._pool.progress.say(
                f"{self._title}: trying {label}, about {count(left, 'step')} left"
            )
            try:
                spec = self._spec(position)
            except UnavailableError as error:
                answer, reason = None, error.summary
            else:
                answer, reason = self._comparer.matches_new_side(spec, compared)
                self._marks[position].cell = self._comparer.cell(spec).id
                # Only the two that may be the last pair stay installed.
                if passed := (spec if answer is None else latest.get(answer)):
                    self._comparer.pool.release(passed.name)
                latest[answer] = spec
            self._mark(position, answer, reason)
            if answer is None:
                self._pool.progress.say(f"{self._title}: {label} is skipped")
            return answer

        found = find_boundary(last - first + 1, ask)
        return first + found.before, first + found.after
