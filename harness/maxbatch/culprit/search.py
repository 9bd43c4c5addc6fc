"""Narrows the differences of two environments to the step that carries a change.

It finds the few differences that carry it, walks the releases of the package that leads them, and
parts those that still move together. One trial judges each environment on the way.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from packaging.version import Version

from maxbatch.culprit.base import BaseEnvironment
from maxbatch.culprit.candidates import Candidates, is_stand_in
from maxbatch.culprit.comparer import HAS_CHANGE, ComparedPair, EnvironmentComparer, Found
from maxbatch.culprit.halving import Answer, smallest_set
from maxbatch.culprit.suspects import (
    between_releases,
    likely_first,
    listed,
    pointed_to,
    suspects,
    unit_name,
    units_of,
)
from maxbatch.culprit.version_range import Row, Step, confirm_all
from maxbatch.environments.commands import UnavailableError
from maxbatch.frameworks import FRAMEWORKS, family, tf_keras
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import once_each
from maxbatch.results.format import Change, Timeline
from maxbatch.units import count

TAKES_ALL = "It takes all of these: without any one of them, the change is gone."
TOGETHER = "These cannot be separated, so they moved together."


def start_of(step: Step | ComparedPair) -> EnvironmentSpec:
    """The end that other releases are made from. A stand-in would run none of Keras's."""
    return step.after if is_stand_in(step.before) and not is_stand_in(step.after) else step.before


class Search:
    """With `package`, an everyday name, the ends are two of its releases, and it goes first."""

    def __init__(
        self,
        comparer: EnvironmentComparer,
        candidates: Candidates,
        package: str | None = None,
        *,
        pre: bool = False,
    ) -> None:
        self._comparer, self._candidates = comparer, candidates
        self._package, self._pre = package, pre
        self._chosen: set[str] = set(filter(None, [self._package]))  # units that were moved at will
        self._carrying: dict[tuple[str, str], Step] = {}

    def culprits(self, whole: ComparedPair) -> Iterator[Found]:
        is_found = False
        for step, pair in confirm_all(self._comparer, whole, self._narrow):
            is_found = True
            yield self._found(step, pair)
        coarse = () if is_found or self._package else confirm_all(self._comparer, whole, self._set)
        for step, pair in coarse:
            notes = [*step.notes, "No one release between these could be confirmed."]
            yield self._found(step._replace(notes=notes), pair)

    def _found(self, step: Step, pair: ComparedPair) -> Found:
        changes, blamed = self._changes(step), self._suspects(step)
        moved = [each for each in changes if each not in blamed]
        for each in (c for c in blamed if c.kind == "package" and "nightly" not in c.name):
            each.name = family(each.name)[0]
        found = self._comparer.found(pair, blamed, moved)
        found.culprit.skipped, found.culprit.notes = list(step.skipped), list(step.notes)
        if len(blamed) > 1 and TAKES_ALL not in step.notes:
            found.culprit.notes.append(TOGETHER)
        return found

    def _changes(self, step: Step) -> list[Change]:
        return once_each(self._candidates.changes(step.before, step.after))

    def _suspects(self, step: Step) -> list[Change]:
        return suspects(self._changes(step), self._comparer.imported(), self._chosen)

    def _narrow(self, whole: ComparedPair) -> Step:
        step = Step(whole.before, whole.after) if self._package else self._set(whole)
        if TAKES_ALL in step.notes:
            return step
        # Releases are walked on one Python, so a second one is parted from them first.
        if any(each.kind == "python" for each in self._suspects(step)):
            step = self._part(step, whole)
        skipped: dict[str, Sequence[str]] = {}
        while leader := self._leader(step, skipped):
            walked = self._walk(step, leader, whole, is_first=not skipped)
            skipped[unit_name(leader)] = walked.skipped
            step = step._replace(before=walked.before, after=walked.after)
            step = self._part(step._replace(notes=[*step.notes, *walked.notes]), whole)
        step = step if skipped else self._part(step, whole)
        left = [label for unit in units_of(self._suspects(step)) for label in skipped.get(unit, ())]
        ends = zip(step[:2], step.outer or step[:2], strict=True)
        first, last = (stood_for if is_stand_in(end) else end for end, stood_for in ends)
        return step._replace(skipped=left, outer=(first, last))

    def _set(self, whole: ComparedPair) -> Step:
        """From the old end to the same with the fewest differences that carry the change."""
        if (key := (whole.before.name, whole.after.name)) not in self._carrying:
            units, takes_all = self.carrying_units(whole)
            self._chosen.update(units)
            mixed = self._candidates.mixture(whole.before, whole.after, units)
            step = Step(whole.before, mixed)
            # Otherwise it may be one package that only all of them pull along.
            takes_all &= len(units_of(self._suspects(step))) == len(units)
            self._carrying[key] = step._replace(notes=[TAKES_ALL] * takes_all)
        return self._carrying[key]

    def carrying_units(self, whole: ComparedPair) -> tuple[list[str], bool]:
        """Also whether there are several, and each was shown to be needed."""
        comparer, changes = self._comparer, self._candidates.changes(whole.before, whole.after)
        if len(every := units_of(changes)) == 1:
            return every, False
        modules = self._candidates.base(whole.after).inventory.modules
        pointed = pointed_to(whole.comparison, comparer.cell(whole.after), modules)
        pieces, ask = likely_first(changes, comparer.imported(), pointed), self._asker(whole)
        units = next((piece for piece in pieces if ask(piece, len(pieces))), None)
        # It may take parts of several pieces. Only then can a package that is not imported count.
        units = units or list(dict.fromkeys([*(unit for each in pieces for unit in each), *every]))
        places = smallest_set(len(units), lambda some, left: ask([units[n] for n in some], left))
        needed = [units[place] for place in places]
        parts = ([other for other in needed if other != unit] for unit in needed)
        return needed, len(needed) > 1 and all(ask(part, 1) is False for part in parts)

    def _asker(self, whole: ComparedPair) -> Callable[[Sequence[str], int], Answer]:
        comparer, answers = self._comparer, dict[frozenset[str], Answer]()
        title = f"{whole.before.name}, with parts of {whole.after.name}"
        comparer.run.timelines.append(timeline := Timeline(title=title, marks=[]))

        def ask(units: Sequence[str], left: int) -> Answer:
            if (key := frozenset(units)) not in answers:
                label = listed(units)
                comparer.say(f"Trying {label}, about {count(left, 'step')} left")
                make = functools.partial(self._candidates.mixture, whole.before, whole.after, units)
                timeline.marks.append(mark := comparer.side_of(label, make, whole))
                answers[key] = HAS_CHANGE.get(mark.side)
                comparer.uninstall(None if answers[key] else mark)
            return answers[key]

        return ask

    def _leader(self, step: Step, walked: Collection[str]) -> Change | None:
        """The framework, or else a package that no other suspect requires."""
        moved = between_releases(self._suspects(step))
        if not (due := [each for each in moved if unit_name(each) not in walked]):
            return None
        names, required_by = {each.name for each in moved}, self._base(step).required_by
        return min(
            due,
            key=lambda each: (
                family(each.name)[0] != self._package,
                unit_name(each) not in FRAMEWORKS,
                bool(names & required_by.get(each.name, set())),
            ),
        )

    def _base(self, step: Step) -> BaseEnvironment:
        return self._candidates.base(start_of(step))

    def _walk(self, step: Step, leader: Change, whole: ComparedPair, *, is_first: bool) -> Step:
        """Over its releases. The other packages are held, or follow where they must.

        They follow the first leader as they did in its day, and a later one only within the step.
        """
        old, new = (Version(Version(str(each)).public) for each in (leader.before, leader.after))
        try:
            releases = self._base(step).releases(leader.name)
        except UnavailableError as error:
            return Step(*step[:2], notes=[f"Its releases could not be tried. {error.summary}"])
        # Between two nightlies, the builds in between are what there is to try.
        pre = self._pre or "nightly" in leader.name
        inner = [v for v in releases if min(old, new) < v < max(old, new)]
        inner = sorted((v for v in inner if pre or not v.is_prerelease), reverse=old > new)
        # One new major version is the likeliest step.
        majors = [version.major for version in (old, *inner, new)]
        first = majors.index(new.major)
        likely = (first, first - 1) if len(set(majors)) == 2 else ()
        labels = [str(each) for each in (leader.before, *inner, leader.after)]
        takes_along = is_first and unit_name(leader) in FRAMEWORKS and not self._package
        make = functools.partial(
            self._candidates.release,
            start_of(step),
            leader.name,
            followers=self._candidates.followers(*step[:2]) if takes_along else (),
            second_choice=() if is_first else self._candidates.base(step.after).lines,
        )
        row = Row(self._comparer, f"Releases of {family(leader.name)[0]}", labels, step[:2], make)
        return row.halve(step[:2], whole, likely)

    def _part(self, step: Step, whole: ComparedPair) -> Step:
        """Until no suspect can move without the others."""
        step = self._part_keras(step, whole)
        for _ in self._suspects(step)[1:]:
            if not (between := self._ways_between(step)):
                break
            labels = [step.before.name, *between, step.after.name]
            title = f"From {step.before.name} to {step.after.name}, one part after another"
            row = Row(self._comparer, title, labels, step[:2], between.__getitem__)
            parted = row.halve(step[:2], whole, likely=[len(between)])
            if parted[:2] == step[:2]:
                break
            step = step._replace(before=parted.before, after=parted.after)
        return step

    def _ways_between(self, step: Step) -> dict[str, EnvironmentSpec]:
        """By the suspect that each adds. Those that take the fewest others along go first."""
        if len(units := units_of(self._suspects(step))) < 2:
            return {}

        def mixed(some: Sequence[str]) -> EnvironmentSpec:
            try:
                return self._candidates.mixture(step.before, step.after, some, is_least=True)
            except UnavailableError:
                return step.after

        start = set(self._candidates.base(step.before).lines)
        alone = {unit: spec for unit in units if (spec := mixed([unit])) != step.after}
        free = sorted(alone, key=lambda unit: len(set(alone[unit].lock or start) - start))
        found: dict[str, EnvironmentSpec] = {}
        for number, unit in enumerate(free):
            spec = mixed(free[: number + 1]) if number else alone[unit]
            if spec not in (*step[:2], *found.values()):
                found[f"+ {unit}"] = spec
        return found

    def _part_keras(self, step: Step, whole: ComparedPair) -> Step:
        """TensorFlow 2.16 brings Keras 3. tf-keras runs Keras 2 on both, and so parts them."""
        by_unit = {unit_name(each): each for each in between_releases(self._suspects(step))}
        keras, framework = by_unit.get("keras"), by_unit.get("tensorflow")
        # A command's own `import keras` cannot be turned to tf-keras.
        if step.outer or self._comparer.model.command or not (keras and framework):
            return step
        versions = str(keras.before), str(keras.after)
        if sorted(Version(each).major for each in versions) != [2, 3]:
            return step
        is_up = Version(versions[0]).major == 2
        (two, three), keras_2 = step[:2] if is_up else step[1::-1], versions[not is_up]
        self._comparer.say("Trying tf-keras, which parts TensorFlow from Keras")
        control, bridge = (
            functools.cache(functools.partial(self._candidates.stand_in, end, keras_2))
            for end in (two, three)
        )
        marks = [
            self._comparer.side_of(f"{two.name} with tf-keras", control, whole, [bridge]),
            self._comparer.side_of(f"{three.name} with tf-keras", bridge, whole),
        ]
        title = "Keras 2 from tf-keras, on both sides"
        self._comparer.run.timelines.append(Timeline(title=title, marks=marks))
        if reason := next(filter(None, (mark.reason for mark in marks)), ""):
            return step._replace(notes=[*step.notes, f"tf-keras could not part them. {reason}"])
        cells = (self._comparer.cell(make()) for make in (control, bridge))
        if any(cell.settings.get(tf_keras.PRELUDE.name) == "off" for cell in cells):
            return step._replace(notes=[*step.notes, "tf-keras did not take effect."])
        if self._comparer.change_between(two, control(), whole, 0):
            note = "tf-keras could not part them, since it makes a difference of its own."
            return step._replace(notes=[*step.notes, note])
        ends = (control(), bridge(), three) if is_up else (three, bridge(), control())
        halves = [ends[:2], ends[1:]] if HAS_CHANGE[marks[1].side] else [ends[1:], ends[:2]]
        moved = f"TensorFlow {framework.before} -> {framework.after}"
        other, fate = (moved, "goes away") if three in halves[0] else ("Keras 3", "stays")
        note = (
            f"{other} is installed with it, and is not to blame: the change {fate} when the later "
            "TensorFlow runs Keras 2 from tf-keras. tf-keras itself was checked to change nothing."
        )
        return Step(*halves[0], notes=[*step.notes, note], outer=step[:2], aside=halves[1])
