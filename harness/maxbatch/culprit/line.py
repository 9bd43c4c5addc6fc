"""Bisects one line of versions: releases, nightlies or commits."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from maxbatch.culprit.oracle import Oracle, Span
from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.measure.halving import Answer, find_boundary
from maxbatch.report.words import count
from maxbatch.results.format import Mark, Timeline
from maxbatch.trial.record import excerpt

REASON_CHARACTERS = 1500


@dataclass(frozen=True)
class Step:
    """A confirmed change between neighbours, or across versions that had to be skipped."""

    span: Span
    first: int
    last: int
    labels: list[str]  # of the whole line

    @property
    def ends(self) -> tuple[str, str]:
        return self.labels[self.first], self.labels[self.last]

    @property
    def skipped(self) -> list[str]:
        return self.labels[self.first + 1 : self.last]


class Line:
    """`labels` runs from the span's near end to its far end, and `make` gives those between."""

    def __init__(
        self,
        oracle: Oracle,
        title: str,
        labels: list[str],
        span: Span,
        make: Callable[[str], EnvironmentSpec],
    ) -> None:
        self._oracle, self._labels, self._span = oracle, labels, span
        self._make = functools.cache(make)
        timeline = Timeline(
            title=title, marks=[Mark(label=each, side="untried") for each in labels]
        )
        self._title, self._lab, self._marks = title, oracle.bench.lab, timeline.marks
        self._lab.run.timelines.append(timeline)

    def _spec(self, position: int) -> EnvironmentSpec:
        ends = {0: self._span.before, len(self._labels) - 1: self._span.after}
        return ends.get(position) or self._make(self._labels[position])

    def steps(self) -> list[Step]:
        """Every step that together make up the change, in order."""
        last = len(self._labels) - 1
        self._mark(0, False)
        self._mark(last, True)
        return list(self._steps(0, last, self._span))

    def _mark(self, position: int, answer: Answer, reason: str = "") -> None:
        mark = self._marks[position]
        if mark.side == "untried":
            mark.side = "skipped" if answer is None else "after" if answer else "before"
            mark.reason = excerpt(reason, REASON_CHARACTERS, self._lab.store.scrubber)

    def _steps(self, first: int, last: int, span: Span) -> Iterator[Step]:
        near, far = self._narrow(first, last, span)
        pair = span
        if (near, far) != (first, last):
            self._lab.progress.say(
                f"{self._title}: confirming {self._labels[near]} -> {self._labels[far]}"
            )
            pair = self._oracle.judge(self._spec(near), self._spec(far), like=span)
        if near > first and (rest := self._oracle.judge(span.before, pair.before)).differs:
            yield from self._steps(first, near, rest)
        if pair.differs:
            yield Step(pair, near, far, self._labels)
        if far < last and (rest := self._oracle.judge(pair.after, span.after)).differs:
            yield from self._steps(far, last, rest)

    def _narrow(self, first: int, last: int, span: Span) -> tuple[int, int]:
        latest: dict[Answer, EnvironmentSpec] = {}

        def ask(offset: int, left: int) -> Answer:
            position, label = first + offset, self._labels[first + offset]
            self._lab.progress.say(
                f"{self._title}: trying {label}, about {count(left, 'step')} left"
            )
            try:
                spec = self._spec(position)
            except UnavailableError as error:
                answer, reason = None, str(error)
            else:
                answer, reason = self._oracle.has_change(spec, span)
                self._marks[position].cell = self._oracle.bench.cell(spec).id
                # Only the two that may be the last pair stay installed.
                if passed := (spec if answer is None else latest.get(answer)):
                    self._oracle.bench.release(passed)
                latest[answer] = spec
            self._mark(position, answer, reason)
            if answer is None:
                self._lab.progress.say(f"{self._title}: {label} is skipped")
            return answer

        found = find_boundary(last - first + 1, ask)
        return first + found.before, first + found.after
