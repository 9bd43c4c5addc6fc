"""Halves a row of environments, and confirms the step that it finds."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from maxbatch.culprit.comparer import HAS_CHANGE, ComparedPair, EnvironmentComparer
from maxbatch.culprit.halving import Answer, find_boundary
from maxbatch.engine.forecast import PAIR_TRIALS, STEP_TRIALS
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Mark, Timeline
from maxbatch.units import count

# A step that goes against the whole change is looked for only from this share of it.
LEAST_STEP_BACK = 0.2

Stretch = tuple[EnvironmentSpec, EnvironmentSpec]


class Step(NamedTuple):
    """Where the change appears: between neighbours, or across versions that had to be skipped."""

    before: EnvironmentSpec
    after: EnvironmentSpec
    old: str = ""  # its ends' labels in their row
    new: str = ""
    skipped: Sequence[str] = ()
    notes: Sequence[str] = ()
    # With stand-ins for ends: the environments that they stand for, and a stretch passed over.
    outer: Stretch | None = None
    aside: Stretch | None = None


class ConfirmedChange(NamedTuple):
    step: Step
    pair: ComparedPair


class Row:
    """`labels` runs from one end to the other, and `make` gives each environment between them."""

    def __init__(
        self,
        comparer: EnvironmentComparer,
        title: str,
        labels: Sequence[str],
        ends: Stretch,
        make: Callable[[str], EnvironmentSpec],
    ) -> None:
        self._comparer, self._title, self._labels, self._make = comparer, title, labels, make
        self._specs = {0: ends[0], len(labels) - 1: ends[1]}
        marks = [Mark(label=each, side="untried") for each in labels]
        marks[0].side, marks[0].cell = "before", comparer.cell(ends[0]).id
        marks[-1].side, marks[-1].cell = "after", comparer.cell(ends[1]).id
        self._timeline = Timeline(title=title, marks=marks)
        comparer.run.timelines.append(self._timeline)

    def _at(self, position: int) -> EnvironmentSpec:
        if position not in self._specs:
            self._specs[position] = self._make(self._labels[position])
        return self._specs[position]

    def halve(self, ends: Stretch, like: ComparedPair, likely: Sequence[int] = ()) -> Step:
        """Between two of its environments. The `likely` positions are tried first."""
        comparer, labels, marks = self._comparer, self._labels, self._timeline.marks
        first = max(at for at, spec in self._specs.items() if spec == ends[0])
        last = min(at for at, spec in self._specs.items() if spec == ends[1])
        nearest: dict[Answer, Mark] = {}

        def ask(offset: int, left: int, upcoming: Sequence[int]) -> Answer:
            at = first + offset
            comparer.say(f"{self._title}: trying {labels[at]}, about {count(left, 'step')} left")
            comparer.expect(left * STEP_TRIALS + PAIR_TRIALS)
            this, *later = (functools.partial(self._at, first + n) for n in (offset, *upcoming))
            mark = comparer.side_of(labels[at], this, like, later)
            marks[at] = mark if marks[at].side == "untried" else marks[at]
            answer = HAS_CHANGE.get(mark.side)
            # Only the two that may be the last pair stay installed.
            comparer.uninstall(mark if answer is None else nearest.get(answer))
            nearest[answer] = mark
            return answer

        offsets = find_boundary(last - first + 1, ask, likely=[at - first for at in likely])
        old, new = (first + offset for offset in offsets)
        return Step(self._at(old), self._at(new), labels[old], labels[new], labels[old + 1 : new])


def confirm_all(
    comparer: EnvironmentComparer, whole: ComparedPair, narrow: Callable[[ComparedPair], Step]
) -> Iterator[ConfirmedChange]:
    """The steps that make up the whole, in order. What is left on either side is narrowed too."""
    seen = set()

    def steps(outer: ComparedPair | None) -> Iterator[ConfirmedChange]:
        if not (outer and outer.differences) or (outer.before.name, outer.after.name) in seen:
            return
        seen.add((outer.before.name, outer.after.name))
        step, pair = narrow(outer), outer
        if step[:2] != (outer.before, outer.after):
            comparer.say(f"Confirming {step.before.name} -> {step.after.name}")
            pair = comparer.compare(step.before, step.after, like=outer)
        first, last = step.outer or step[:2]
        yield from steps(comparer.change_between(outer.before, first, outer, LEAST_STEP_BACK))
        if pair.verdict.is_change:
            yield ConfirmedChange(step, pair)
        yield from steps(step.aside and comparer.change_between(*step.aside, outer, math.inf))
        yield from steps(comparer.change_between(last, outer.after, outer, LEAST_STEP_BACK))

    return steps(whole)


def confirmed_changes(
    comparer: EnvironmentComparer,
    title: str,
    labels: Sequence[str],
    whole: ComparedPair,
    make: Callable[[str], EnvironmentSpec],
) -> list[ConfirmedChange]:
    row = Row(comparer, title, labels, (whole.before, whole.after), make)
    return list(confirm_all(comparer, whole, lambda to: row.halve((to.before, to.after), to)))
