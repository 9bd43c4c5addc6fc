"""Bisects one range of versions: releases, nightlies or commits."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from maxbatch.culprit.comparer import HAS_CHANGE, ComparedPair, EnvironmentComparer
from maxbatch.culprit.halving import Answer, find_boundary
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Mark, Timeline
from maxbatch.units import count

Make = Callable[[str], EnvironmentSpec]


class ConfirmedChange(NamedTuple):
    """A change between neighbours, or across versions that had to be skipped."""

    pair: ComparedPair
    old: str
    new: str
    skipped: list[str]


def confirmed_changes(
    comparer: EnvironmentComparer, title: str, labels: list[str], whole: ComparedPair, make: Make
) -> list[ConfirmedChange]:
    """The steps that make up the whole. `labels` runs from end to end, and `make` fills it in."""
    timeline = Timeline(title=title, marks=[Mark(label=each, side="untried") for each in labels])
    comparer.run.timelines.append(timeline)
    marks, ends = timeline.marks, {0: whole.before, len(labels) - 1: whole.after}
    marks[0].side, marks[0].cell = "before", comparer.cell(whole.before).id
    marks[-1].side, marks[-1].cell = "after", comparer.cell(whole.after).id
    spec_at = functools.cache(lambda position: ends.get(position) or make(labels[position]))

    def steps(first: int, last: int, outer: ComparedPair) -> Iterator[ConfirmedChange]:
        nearest: dict[Answer, Mark] = {}

        def ask(offset: int, left: int) -> Answer:
            at = first + offset
            comparer.say(f"{title}: trying {labels[at]}, about {count(left, 'step')} left")
            mark = comparer.side_of(labels[at], lambda: spec_at(at), outer)
            marks[at] = mark if marks[at].side == "untried" else marks[at]
            answer = HAS_CHANGE.get(mark.side)
            # Only the two that may be the last pair stay installed.
            comparer.uninstall(mark if answer is None else nearest.get(answer))
            nearest[answer] = mark
            return answer

        old, new = (first + offset for offset in find_boundary(last - first + 1, ask))
        pair = outer
        if (old, new) != (first, last):
            comparer.say(f"{title}: confirming {labels[old]} -> {labels[new]}")
            pair = comparer.compare(spec_at(old), spec_at(new), like=outer)
        if old > first and (rest := comparer.compare(outer.before, pair.before)).verdict.is_change:
            yield from steps(first, old, rest)
        if pair.verdict.is_change:
            yield ConfirmedChange(pair, labels[old], labels[new], labels[old + 1 : new])
        if new < last and (rest := comparer.compare(pair.after, outer.after)).verdict.is_change:
            yield from steps(new, last, rest)

    return list(steps(0, len(labels) - 1, whole))
