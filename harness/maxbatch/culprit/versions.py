"""Narrows one package's change: to a release, then a nightly, then a commit."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from packaging.version import Version

from maxbatch.culprit import Question
from maxbatch.culprit.comparer import SHORT, ComparedPair, EnvironmentComparer, Found
from maxbatch.culprit.git import Clone
from maxbatch.culprit.variants import BaseEnvironment
from maxbatch.culprit.version_range import ConfirmedChange, Make, confirmed_changes
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.listing import list_releases
from maxbatch.environments.pytorch import options_for
from maxbatch.environments.resolve import SETTLING_TIME
from maxbatch.frameworks import family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.matrix.values import is_version
from maxbatch.results.differences import once_each
from maxbatch.results.format import Change, Culprit, Window

# The nightly builds of a package, and the repository that they are made from.
NIGHTLIES = {
    "keras": ("keras-nightly", "https://github.com/keras-team/keras"),
    "tensorflow": ("tf-nightly", "https://github.com/tensorflow/tensorflow"),
}


class Versions:
    """`package` is the name under which the base has it, such as tensorflow-cpu."""

    def __init__(
        self, comparer: EnvironmentComparer, base: BaseEnvironment, package: str, question: Question
    ) -> None:
        self._comparer, self._base, self._question = comparer, base, question
        self._package, self._name = package, family(package)[0]
        self.listed = functools.cache(lambda name: list_releases(name, comparer.pool.matrix.folder))
        if question.git:
            self.clone = Clone(question.git, self._name)

    def find_release(self, typed: str) -> str | None:
        """As in a matrix, a version of one or two parts stands for its newest patch."""
        if not is_version(typed):
            return None
        with contextlib.suppress(*([UnavailableError] if self._question.git else [])):
            wanted, listed = Version(typed), self.listed(self._package)
            found, parts = [v for v in listed if v == wanted], wanted.release
            if len(parts) < 3 and not wanted.is_prerelease:
                found += [
                    v for v in listed if v.release[: len(parts)] == parts and not v.is_prerelease
                ]
            return str(found[-1]) if found else None
        return None

    def release(self, version: str, package: str | None = None) -> EnvironmentSpec:
        package = package or self._package
        date = self.listed(package).get(Version(version))
        line, tag = (
            f"{package}=={version}",
            self._base.record.packages.get(package, "").partition("+")[2],
        )
        if tag and "+" not in line and options_for(self._base.index, f"{line}+{tag}") is not None:
            line += f"+{tag}"  # the same build as the base's
        return self._at(package, version, line, date and date + SETTLING_TIME)

    def commit(self, commit: str) -> EnvironmentSpec:
        whole = self.clone.commit(commit)
        return self._at(self._name, whole[:SHORT], self.clone.requirement(whole), None)

    def _at(self, package: str, label: str, line: str, as_of: datetime | None) -> EnvironmentSpec:
        """The base with the package at another version, under whichever name that is published."""
        name, moves = f"{package} {label}", {**dict.fromkeys(family(package)), package: line}
        return self._base.moved(replace(self._base.spec, name=name, family=name), moves, as_of)

    def by_release(self, whole: ComparedPair, old: str, new: str) -> Iterator[Found]:
        low, high = sorted(Version(Version(each).public) for each in (old, new))
        # Between two nightlies, the builds in between are what there is to try.
        pre = self._question.pre or "nightly" in self._package
        inner = [v for v in self.listed(self._package) if low < v < high]
        inner = sorted(
            (v for v in inner if pre or not v.is_prerelease), reverse=Version(old) > Version(new)
        )
        title, labels = f"Releases of {self._name}", [old, *map(str, inner), new]
        for step in confirmed_changes(self._comparer, title, labels, whole, self.release):
            found = self._found(step)
            if "nightly" in self._package:
                found.culprit.nightly = self._window(step)
            elif self._question.nightlies:
                self._on_to_nightlies(found.culprit, step)
            if self._question.git:
                self._on_to_commits(found.culprit, step)
            yield found

    def by_commit(self, whole: ComparedPair, old: str, new: str) -> Iterator[Found]:
        title, labels = (
            f"Commits of {self._name}",
            [c[:SHORT] for c in self.clone.between(old, new)],
        )
        for step in confirmed_changes(self._comparer, title, labels, whole, self.commit):
            found = self._found(step)
            self._name_commit(found.culprit, step)
            yield found

    def _found(self, step: ConfirmedChange) -> Found:
        change = Change(kind="package", name=self._name, before=step.old, after=step.new)
        changes = once_each(step.pair.differences)
        moved = [each for each in changes if each.name not in family(self._name)]
        found = self._comparer.found(step.pair, [change], moved)
        found.culprit.skipped = step.skipped
        return found

    def _inside(
        self, culprit: Culprit, step: ConfirmedChange, kind: str, labels: list[str], make: Make
    ) -> ConfirmedChange | None:
        """The largest step among finer versions, unless it is between one of them and a release."""
        title, every = f"{kind} of {self._name}", [step.old, *labels, step.new]
        steps = confirmed_changes(self._comparer, title, every, step.pair, make)
        alike = [each for each in steps if each.pair.verdict is step.pair.verdict]
        largest = max(alike, key=lambda each: abs(each.pair.comparison.change or 1), default=None)
        if others := [f"{each.old} -> {each.new}" for each in steps if each is not largest]:
            culprit.notes.append(f"{title} also changed it at: {', '.join(others)}.")
        return largest if largest and largest.old != step.old and largest.new != step.new else None

    def _on_to_nightlies(self, culprit: Culprit, step: ConfirmedChange) -> None:
        note = culprit.notes.append
        if self._name not in NIGHTLIES:
            return note(f"Only {' and '.join(NIGHTLIES)} have nightlies, and this is {self._name}.")
        package, ends = NIGHTLIES[self._name][0], (Version(step.old), Version(step.new))
        # A release is cut from a branch, and the main line may bear either number meanwhile.
        low, high = min(ends).release[:2], max(ends).release[:2]
        builds = [v for v in self.listed(package) if v.dev and low <= v.release[:2] <= high]
        builds.sort(key=lambda build: str(build.dev), reverse=ends[0] > ends[1])
        make = functools.partial(self.release, package=package)
        if not (inner := self._inside(culprit, step, "Nightlies", list(map(str, builds)), make)):
            return note(f"It is not between any two of the {len(builds)} listed nightlies.")
        culprit.nightly = self._window(inner)
        if inner.skipped:
            note(f"These nightlies were skipped: {', '.join(inner.skipped)}.")

    def _window(self, step: ConfirmedChange) -> Window:
        link, (_, repository) = "", NIGHTLIES.get(self._name, ("", ""))
        records = (
            self._comparer.pool.records[end.name] for end in (step.pair.before, step.pair.after)
        )
        stamps = [str(Version(label).dev) for label in (step.old, step.new)]
        commits = [record.facts.get("commit") for record in records]
        if self._name == "tensorflow" and all(commits):  # Keras records none
            first, last = reversed(commits) if stamps[0] > stamps[1] else commits
            link = f"{repository}/compare/{first}...{last}"
        elif repository and all(len(stamp) >= 8 for stamp in stamps):
            since, until = sorted(datetime.fromisoformat(stamp[:8]) for stamp in stamps)
            days = f"since={since - timedelta(1):%Y-%m-%d}&until={until:%Y-%m-%d}"
            link = f"{repository}/commits/master?{days}"
        return Window(before=step.old, after=step.new, link=link)

    def _on_to_commits(self, culprit: Culprit, step: ConfirmedChange) -> None:
        old, new, note = self.clone.find(step.old), self.clone.find(step.new), culprit.notes.append
        if not (old and new):
            untagged = step.new if old else step.old
            return note(f"--git has no tag for {untagged}. Give commits as the ends.")
        labels = [commit[:SHORT] for commit in self.clone.between(old, new)]
        if not (inner := self._inside(culprit, step, "Commits", labels, self.commit)):
            return note("No commit carries the change. It may lie in how the releases were built.")
        self._name_commit(culprit, inner)

    def _name_commit(self, culprit: Culprit, step: ConfirmedChange) -> None:
        clone = self.clone
        newer = clone.newer(clone.commit(step.old), clone.commit(step.new))
        if step.skipped:
            names = ", ".join([*step.skipped, newer[:SHORT]])
            note = f"It is one of these commits, of which only the last builds: {names}."
            return culprit.notes.append(note)
        culprit.commit, culprit.link = newer, clone.link(newer)
        culprit.subject = clone.subject(newer)
        self._comparer.say_subject(newer, culprit.subject)
