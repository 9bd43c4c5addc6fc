"""Narrows one package's change: to a release, then a nightly, then a commit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from packaging.version import Version

from maxbatch.compare.differences import differences
from maxbatch.culprit.git import Clone
from maxbatch.culprit.line import Line, Step
from maxbatch.culprit.oracle import Oracle, Span
from maxbatch.culprit.variants import Base, family
from maxbatch.environments.listing import list_releases
from maxbatch.environments.resolve import SETTLING_TIME
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Change, Culprit, Verdict, Window

SHORT = 12  # characters of a commit's name
# The nightly builds of a package, and the repository that they are made from.
NIGHTLIES = {
    "keras": ("keras-nightly", "https://github.com/keras-team/keras"),
    "tensorflow": ("tf-nightly", "https://github.com/tensorflow/tensorflow"),
}


def new_culprit(oracle: Oracle, span: Span, changes: list[Change]) -> Culprit:
    return Culprit(
        changes=changes,
        direction="regression" if span.comparison.verdict is Verdict.REGRESSION else "improvement",
        model=oracle.bench.model.name,
        metric=oracle.metric,
        change=span.comparison.change,
    )


@dataclass(frozen=True)
class Depth:
    pre: bool = False
    nightlies: bool = False
    git: str | None = None


class Versions:
    """`package` is the name under which the base has it, such as tensorflow-cpu."""

    def __init__(self, oracle: Oracle, base: Base, package: str, depth: Depth) -> None:
        self._oracle, self._base, self._package, self._depth = oracle, base, package, depth
        self._folder, self.name = oracle.bench.lab.matrix.folder, family(package)[0]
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

    def by_release(self, span: Span, near: str, far: str) -> Iterator[tuple[Culprit, Span]]:
        ends = Version(near), Version(far)
        # Between two nightlies, the builds in between are what there is to try.
        pre = self._depth.pre or "nightly" in self._package
        inner = [
            v
            for v in self.listed(self._package)
            if min(ends) < v < max(ends) and (pre or not v.is_prerelease)
        ]
        labels = [near, *map(str, sorted(inner, reverse=ends[0] > ends[1])), far]
        for step in Line(
            self._oracle, f"Releases of {self.name}", labels, span, self.release
        ).steps():
            culprit = self._culprit(step)
            if "nightly" in self._package:
                culprit.nightly = self._window(step)
            elif self._depth.nightlies:
                self._by_nightly(culprit, step)
            if self.clone:
                self._on_to_commits(culprit, step)
            yield culprit, step.span

    def by_commit(self, span: Span, near: str, far: str) -> Iterator[tuple[Culprit, Span]]:
        assert self.clone is not None
        labels = [commit[:SHORT] for commit in self.clone.between(near, far)]
        for step in Line(
            self._oracle, f"Commits of {self.name}", labels, span, self.commit
        ).steps():
            culprit = self._culprit(step)
            self._name_commit(culprit, step)
            yield culprit, step.span

    def _culprit(self, step: Step) -> Culprit:
        change = Change(kind="package", name=self.name, before=step.ends[0], after=step.ends[1])
        culprit = new_culprit(self._oracle, step.span, [change])
        culprit.skipped = step.skipped
        records = (self._oracle.bench.record(end) for end in (step.span.before, step.span.after))
        culprit.moved = [
            each for each in differences(*records) if each.name not in family(self.name)
        ]
        return culprit

    def _inside(
        self,
        culprit: Culprit,
        step: Step,
        title: str,
        labels: list[str],
        make: Callable[[str], EnvironmentSpec],
    ) -> Step | None:
        """The largest step on a finer line, whose ends are the two releases."""
        labels = [step.ends[0], *labels, step.ends[1]]
        found = Line(self._oracle, title, labels, step.span, make).steps()
        alike = [s for s in found if s.span.comparison.verdict is step.span.comparison.verdict]
        largest = max(alike, key=lambda each: abs(each.span.comparison.change or 1), default=None)
        if others := [" -> ".join(each.ends) for each in found if each is not largest]:
            culprit.notes.append(f"{title} also changed it at: {', '.join(others)}.")
        return largest

    def _by_nightly(self, culprit: Culprit, step: Step) -> None:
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

    def _window(self, step: Step) -> Window:
        repository = NIGHTLIES[self.name][1] if self.name in NIGHTLIES else ""
        pairs = sorted(
            zip(step.ends, (step.span.before, step.span.after), strict=True),
            key=lambda p: str(Version(p[0]).dev),
        )
        commits = [self._oracle.bench.record(spec).facts.get("commit") for _, spec in pairs]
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

    def _on_to_commits(self, culprit: Culprit, step: Step) -> None:
        assert self.clone is not None
        near, far = map(self.clone.find, step.ends)
        if not (near and far):
            culprit.notes.append(
                f"--git has no tag for {step.ends[bool(near)]}. Give commits as the ends."
            )
            return
        labels = [commit[:SHORT] for commit in self.clone.between(near, far)]
        found = self._inside(culprit, step, f"Commits of {self.name}", labels, self.commit)
        if found and found.first > 0 and found.last <= len(labels):
            self._name_commit(culprit, found)
        else:
            culprit.notes.append(
                "No commit carries the change. It may lie in how the releases were built."
            )

    def _name_commit(self, culprit: Culprit, step: Step) -> None:
        clone = self.clone
        assert clone is not None
        newer = clone.newer(*(str(clone.find(end)) for end in step.ends))
        if step.skipped:
            suspects = ", ".join([*step.skipped, newer[:SHORT]])
            culprit.notes.append(
                f"It is one of these commits, of which only the last builds: {suspects}."
            )
        else:
            culprit.commit, culprit.subject, culprit.link = (
                newer,
                clone.subject(newer),
                clone.link(newer),
            )
