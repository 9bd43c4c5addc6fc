"""Narrows one package's change: to a release, then a nightly, then a commit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from packaging.version import Version

from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.git import Clone
from maxbatch.culprit.variants import BaseEnvironment, family
from maxbatch.culprit.version_range import ConfirmedChange, VersionRange
from maxbatch.environments.listing import list_releases
from maxbatch.environments.resolve import SETTLING_TIME
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import differences
from maxbatch.results.format import Change, Culprit, Verdict, Window

SHORT = 12  # characters of a commit's name
# The nightly builds of a package, and the repository that they are made from.
NIGHTLIES = {
    "keras": ("keras-nightly", "https://github.com/keras-team/keras"),
    "tensorflow": ("tf-nightly", "https://github.com/tensorflow/tensorflow"),
}


def new_culprit(
    comparer: EnvironmentComparer, compared: ComparedPair, changes: list[Change]
) -> Culprit:
    return Culprit(
        changes=changes,
        direction="regression"
        if compared.comparison.verdict is Verdict.REGRESSION
        else "improvement",
        model=comparer.model.name,
        metric=comparer.metric,
        change=compared.comparison.change,
    )


@dataclass(frozen=True)
class Depth:
    pre: bool = False
    nightlies: bool = False
    git: str | None = None


class Versions:
    """`package` is the name under which the base has it, such as tensorflow-cpu."""

    def __init__(
        self, comparer: EnvironmentComparer, base: BaseEnvironment, package: str, depth: Depth
    ) -> None:
        self._comparer, self._base, self._package, self._depth = comparer, base, package, depth
        self._folder, self.name = comparer.pool.matrix.folder, family(package)[0]
        self._listings: dict[str, dict[Version, datetime | None]] = {}
        self.clone = Clone(depth.git, self.name) if depth.git else None

    def listed(self, package: str) -> dict[Version, datetime | None]:
        if package not in self._listings:
            self._listings[package] = list_releases(package, self._folder)
        return self._listings[package]

    def release(self, version: str, package: str | None = None) -> EnvironmentSpec:
        package = package or self._package
        date = self.listed(package).get(Version(version))
        return self._base.at(
            package, version, f"{package}=={version}", date and date + SETTLING_TIME
        )

    def commit(self, commit: str) -> EnvironmentSpec:
        assert self.clone is not None
        whole = str(self.clone.find(commit))
        return self._base.at(self.name, whole[:SHORT], self.clone.requirement(whole), None)

    def by_release(
        self, compared: ComparedPair, old: str, new: str
    ) -> Iterator[tuple[Culprit, ComparedPair]]:
        ends = Version(old), Version(new)
        # Between two nightlies, the builds in between are what there is to try.
        pre = self._depth.pre or "nightly" in self._package
        inner = [
            v
            for v in self.listed(self._package)
            if min(ends) < v < max(ends) and (pre or not v.is_prerelease)
        ]
        labels = [old, *map(str, sorted(inner, reverse=ends[0] > ends[1])), new]
        for step in VersionRange(
            self._comparer, f"Releases of {self.name}", labels, compared, self.release
        ).steps():
            culprit = self._culprit(step)
            if "nightly" in self._package:
                culprit.nightly = self._window(step)
            elif self._depth.nightlies:
                self._by_nightly(culprit, step)
            if self.clone:
                self._on_to_commits(culprit, step)
            yield culprit, step.compared

    def by_commit(
        self, compared: ComparedPair, old: str, new: str
    ) -> Iterator[tuple[Culprit, ComparedPair]]:
        assert self.clone is not None
        labels = [commit[:SHORT] for commit in self.clone.between(old, new)]
        for step in VersionRange(
            self._comparer, f"Commits of {self.name}", labels, compared, self.commit
        ).steps():
            culprit = self._culprit(step)
            self._name_commit(culprit, step)
            yield culprit, step.compared

    def _culprit(self, step: ConfirmedChange) -> Culprit:
        change = Change(kind="package", name=self.name, before=step.ends[0], after=step.ends[1])
        culprit = new_culprit(self._comparer, step.compared, [change])
        culprit.skipped = step.skipped
        records = (
            self._comparer.record(end) for end in (step.compared.before, step.compared.after)
        )
        culprit.moved = [
            each for each in differences(*records) if each.name not in family(self.name)
        ]
        return culprit

    def _inside(
        self,
        culprit: Culprit,
        step: ConfirmedChange,
        title: str,
        labels: list[str],
        make: Callable[[str], EnvironmentSpec],
    ) -> ConfirmedChange | None:
        """The largest step on a finer line, whose ends are the two releases."""
        labels = [step.ends[0], *labels, step.ends[1]]
        found = VersionRange(self._comparer, title, labels, step.compared, make).steps()
        alike = [
            s for s in found if s.compared.comparison.verdict is step.compared.comparison.verdict
        ]
        largest = max(
            alike, key=lambda each: abs(each.compared.comparison.change or 1), default=None
        )
        if others := [" -> ".join(each.ends) for each in found if each is not largest]:
            culprit.notes.append(f"{title} also changed it at: {', '.join(others)}.")
        return largest

    def _by_nightly(self, culprit: Culprit, step: ConfirmedChange) -> None:
        if self.name not in NIGHTLIES:
            culprit.notes.append(
                f"Only keras and tensorflow have nightlies, and this is {self.name}."
            )
            return
        package, ends = NIGHTLIES[self.name][0], [Version(end) for end in step.ends]
        # A release is cut from a branch, and the main line may bear either number meanwhile.
        low, high = min(ends).release[:2], max(ends).release[:2]
        builds = [v for v in self.listed(package) if v.dev and low <= v.release[:2] <= high]
        builds.sort(key=lambda build: str(build.dev), reverse=ends[0] > ends[1])
        title = f"Nightlies of {self.name}"
        found = self._inside(
            culprit, step, title, list(map(str, builds)), lambda v: self.release(v, package)
        )
        if found and found.first > 0 and found.last <= len(builds):
            culprit.nightly = self._window(found)
            culprit.notes += (
                [f"These nightlies were skipped: {', '.join(found.skipped)}."]
                if found.skipped
                else []
            )
        else:
            culprit.notes.append(
                f"It is not between any two of the {len(builds)} nightlies that are listed."
            )

    def _window(self, step: ConfirmedChange) -> Window:
        repository = NIGHTLIES[self.name][1] if self.name in NIGHTLIES else ""
        pairs = sorted(
            zip(step.ends, (step.compared.before, step.compared.after), strict=True),
            key=lambda p: str(Version(p[0]).dev),
        )
        commits = [self._comparer.record(spec).facts.get("commit") for _, spec in pairs]
        link = ""
        if self.name == "tensorflow" and all(commits):  # Keras records none
            link = f"{repository}/compare/{commits[0]}...{commits[1]}"
        elif repository and all(len(str(Version(label).dev)) >= 8 for label, _ in pairs):
            since, until = (
                datetime.fromisoformat(str(Version(label).dev)[:8]) for label, _ in pairs
            )
            days = f"since={since - timedelta(1):%Y-%m-%d}&until={until:%Y-%m-%d}"
            link = f"{repository}/commits/master?{days}"
        return Window(before=step.ends[0], after=step.ends[1], link=link)

    def _on_to_commits(self, culprit: Culprit, step: ConfirmedChange) -> None:
        assert self.clone is not None
        old, new = map(self.clone.find, step.ends)
        if not (old and new):
            culprit.notes.append(
                f"--git has no tag for {step.ends[bool(old)]}. Give commits as the ends."
            )
            return
        labels = [commit[:SHORT] for commit in self.clone.between(old, new)]
        found = self._inside(culprit, step, f"Commits of {self.name}", labels, self.commit)
        if found and found.first > 0 and found.last <= len(labels):
            self._name_commit(culprit, found)
        else:
            culprit.notes.append(
                "No commit carries the change. It may lie in how the releases were built."
            )

    def _name_commit(self, culprit: Culprit, step: ConfirmedChange) -> None:
        clone = self.clone
        assert clone is not None
        newer = clone.newer(*(str(clone.find(end)) for end in step.ends))
        if step.skipped:
            suspects = ", ".join([*step.skipped, newer[:SHORT]])
            culprit.notes.append(
                f"It is one of these commits, of which only the last builds: {suspects}."
            )
        else:
            culprit.commit, culprit.link = newer, clone.link(newer)
            culprit.subject = clone.subject(newer)
            self._comparer.pool.progress.say(f"{newer[:SHORT]}: {culprit.subject}")
