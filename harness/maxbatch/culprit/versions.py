"""Goes on from one package's release: to a nightly, and to a commit."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from packaging.version import Version

from maxbatch.culprit import Question
from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import SHORT, ComparedPair, EnvironmentComparer, Found
from maxbatch.culprit.git import Clone
from maxbatch.culprit.version_range import Step, confirmed_changes
from maxbatch.environments.commands import UnavailableError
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
    """Its environments are made from `start`, which has the package under one of its names."""

    def __init__(
        self,
        comparer: EnvironmentComparer,
        candidates: Candidates,
        start: EnvironmentSpec,
        package: str,
        question: Question,
    ) -> None:
        self._comparer, self._candidates, self._question = comparer, candidates, question
        self._start, self._base, self._name = start, candidates.base(start), family(package)[0]
        installed = [name for name in family(package) if name in self._base.record.packages]
        self.package = installed[0] if installed and package == self._name else package
        self.listed = self._base.releases
        if question.git:
            self.clone = Clone(question.git, self._name)

    def find_release(self, typed: str) -> str | None:
        """As in a matrix, a version of one or two parts stands for its newest patch."""
        if not is_version(typed):
            return None
        with contextlib.suppress(*([UnavailableError] if self._question.git else [])):
            wanted, listed = Version(typed), self.listed(self.package)
            found, parts = [v for v in listed if v == wanted], wanted.release
            if len(parts) < 3 and not wanted.is_prerelease:
                found += [
                    v for v in listed if v.release[: len(parts)] == parts and not v.is_prerelease
                ]
            return str(found[-1]) if found else None
        return None

    def release(self, version: str, package: str | None = None) -> EnvironmentSpec:
        return self._candidates.release(self._start, package or self.package, version)

    def commit(self, commit: str) -> EnvironmentSpec:
        whole = self.clone.commit(commit)
        spec = self._base.with_line(self._name, self.clone.requirement(whole))
        return self._candidates.named(spec, f"{self._name} {whole[:SHORT]}")

    def go_deeper(self, found: Found) -> None:
        """From a culprit that is one step between this package's releases."""
        culprit, (change,), pair = found.culprit, found.culprit.changes, found.pair
        step = Step(pair.before, pair.after, str(change.before), str(change.after))
        if "nightly" in self.package:
            culprit.nightly = self._window(step)
        elif self._question.nightlies:
            self._on_to_nightlies(culprit, step, pair)
        if self._question.git:
            self._on_to_commits(culprit, step, pair)

    def by_commit(self, whole: ComparedPair, old: str, new: str) -> Iterator[Found]:
        title, labels = f"Commits of {self._name}", self._commits(old, new)
        for step, pair in confirmed_changes(self._comparer, title, labels, whole, self.commit):
            change = Change(kind="package", name=self._name, before=step.old, after=step.new)
            moved = [c for c in once_each(pair.differences) if c.name not in family(self._name)]
            found = self._comparer.found(pair, [change], moved)
            found.culprit.skipped = list(step.skipped)
            self._name_commit(found.culprit, step)
            yield found

    def _commits(self, old: str, new: str) -> list[str]:
        return [commit[:SHORT] for commit in self.clone.between(old, new)]

    def _inside(
        self,
        culprit: Culprit,
        whole: ComparedPair,
        kind: str,
        labels: list[str],
        make: Callable[[str], EnvironmentSpec],
    ) -> Step | None:
        """The largest step among finer versions, unless it is between one of them and a release."""
        title, (change,) = f"{kind} of {self._name}", culprit.changes
        every = [str(change.before), *labels, str(change.after)]
        found = confirmed_changes(self._comparer, title, every, whole, make)
        alike = [each for each in found if each.pair.verdict is whole.verdict]
        alike.sort(key=lambda each: -abs(each.pair.comparison.change or 1))
        largest = alike[0].step if alike else None
        if others := [f"{step.old} -> {step.new}" for step, _ in found if step is not largest]:
            culprit.notes.append(f"{title} also changed it at: {', '.join(others)}.")
        return largest if largest and {largest.old, largest.new} <= set(labels) else None

    def _on_to_nightlies(self, culprit: Culprit, step: Step, pair: ComparedPair) -> None:
        note = culprit.notes.append
        if self._name not in NIGHTLIES:
            return note(f"Only {' and '.join(NIGHTLIES)} have nightlies, and this is {self._name}.")
        package, ends = NIGHTLIES[self._name][0], (Version(step.old), Version(step.new))
        # A release is cut from a branch, and the main line may bear either number meanwhile.
        low, high = min(ends).release[:2], max(ends).release[:2]
        builds = [v for v in self.listed(package) if v.dev and low <= v.release[:2] <= high]
        builds.sort(key=lambda build: str(build.dev), reverse=ends[0] > ends[1])
        make = functools.partial(self.release, package=package)
        if not (inner := self._inside(culprit, pair, "Nightlies", list(map(str, builds)), make)):
            return note(f"It is not between any two of the {len(builds)} listed nightlies.")
        culprit.nightly = self._window(inner)
        if inner.skipped:
            note(f"These nightlies were skipped: {', '.join(inner.skipped)}.")

    def _window(self, step: Step) -> Window:
        link, (_, repository) = "", NIGHTLIES.get(self._name, ("", ""))
        records = (self._comparer.pool.records[end.name] for end in step[:2])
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

    def _on_to_commits(self, culprit: Culprit, step: Step, pair: ComparedPair) -> None:
        old, new, note = self.clone.find(step.old), self.clone.find(step.new), culprit.notes.append
        if not (old and new):
            untagged = step.new if old else step.old
            return note(f"--git has no tag for {untagged}. Give commits as the ends.")
        labels = self._commits(old, new)
        if not (inner := self._inside(culprit, pair, "Commits", labels, self.commit)):
            return note("No commit carries the change. It may lie in how the releases were built.")
        self._name_commit(culprit, inner)

    def _name_commit(self, culprit: Culprit, step: Step) -> None:
        clone = self.clone
        newer = clone.newer(clone.commit(step.old), clone.commit(step.new))
        if step.skipped:
            names = ", ".join([*step.skipped, newer[:SHORT]])
            note = f"It is one of these commits, of which only the last builds: {names}."
            return culprit.notes.append(note)
        culprit.commit, culprit.link = newer, clone.link(newer)
        culprit.subject = clone.subject(newer)
        self._comparer.say_subject(newer, culprit.subject)
