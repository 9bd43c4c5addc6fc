"""The order of a bisection: the ends, then which package, then which of its versions."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from maxbatch.compare.differences import differences
from maxbatch.culprit.git import Clone
from maxbatch.culprit.oracle import Oracle, Span, share
from maxbatch.culprit.packages import Blame, blames
from maxbatch.culprit.variants import Base, family
from maxbatch.culprit.versions import SHORT, Depth, Versions, new_culprit
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError, suggest
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.matrix.values import is_version
from maxbatch.results.format import Culprit, Metric, Verdict
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.scripts import try_scripts

Found = Iterator[tuple[Culprit, Span]]


class NoDifferenceError(UserError):
    """The ends are alike, so there is nothing to look for."""


@dataclass(frozen=True)
class Question:
    model: str
    near: str  # --from
    far: str  # --to
    metric: Metric
    depth: Depth
    environment: str | None = None
    package: str | None = None


def hunt(lab: Lab, oracle: Oracle, question: Question, ends: list[EnvironmentSpec]) -> None:
    if question.package:
        whole, found = _one_package(oracle, question, ends[0])
    else:
        whole = _check_ends(oracle, *ends)
        found = (
            each
            for blame in blames(oracle, whole)
            for each in _deeper(oracle, blame, question.depth)
        )
    steps = []
    for step in found:
        steps.append(step)
        lab.run.culprits.append(step[0])  # an interrupted run shows those found so far
    # On the way there may be steps the other way. Those that explain the ends come first.
    steps.sort(key=lambda step: step[1].comparison.verdict is not whole.comparison.verdict)
    lab.run.culprits, spans = [culprit for culprit, _ in steps], [span for _, span in steps]
    if not spans:
        lab.run.notes.append(
            "The ends differ, but no one step could be confirmed: the change is spread over steps "
            "that are each under the threshold, or the edge is too noisy."
        )
        return
    for culprit, span in zip(lab.run.culprits, spans, strict=True):
        part = share(span.comparison, whole.comparison)
        culprit.share = part if 0 < part < 1 and (len(spans) > 1 or part < 0.8) else None
    lab.chosen = [
        each
        for span in spans
        for end in (span.before, span.after)
        if (each := oracle.bench.ready(end))
    ]
    with lab.editing():
        lab.run.comparisons = [span.comparison for span in spans]
    try_scripts(lab)


def _check_ends(oracle: Oracle, near: EnvironmentSpec, far: EnvironmentSpec) -> Span:
    lab = oracle.bench.lab
    lab.progress.say(f"Checking both ends: {near.name} and {far.name}")
    whole = oracle.judge(near, far)
    lab.run.comparisons = [whole.comparison]
    cells = [oracle.bench.cell(end) for end in (near, far)]
    if whole.comparison.verdict is Verdict.UNCHANGED:
        sizes = f" ({cells[0].max} and {cells[1].max})" if oracle.metric == "max" else ""
        lab.run.notes.append(
            f"The ends do not differ: {near.name} and {far.name} measure the same{sizes}."
        )
        lab.run.finished = True
        raise NoDifferenceError(lab.run.notes[-1])
    if not whole.differs:
        reasons = " ".join(
            filter(None, [whole.comparison.reason, *(cell.reason for cell in cells)])
        )
        raise UnavailableError(f"The ends were not shown to differ. {reasons}")
    return whole


def _one_package(oracle: Oracle, question: Question, start: EnvironmentSpec) -> tuple[Span, Found]:
    base, typed = Base(oracle.bench, start), canonicalize_name(str(question.package))
    held = [name for name in family(typed) if name in base.record.packages]
    package = held[0] if held and typed == family(typed)[0] else typed
    versions = Versions(oracle, base, package, question.depth)
    near, far = (_release(versions, package, each) for each in (question.near, question.far))
    if near and far:
        is_start = f"{package}=={near}" in base.lines
        first_end = start if is_start else versions.release(near)
        whole = _check_ends(oracle, first_end, versions.release(far))
        return whole, versions.by_release(whole, near, far)
    if not versions.clone:
        known = [str(version) for version in reversed(versions.listed(package))]
        wrong = question.far if near else question.near
        raise UserError(f"The index lists no {package} {wrong}. {suggest(wrong, known)}")
    first, last = (_commit(versions.clone, each) for each in (question.near, question.far))
    if first == last:
        raise NoDifferenceError(f"--from and --to name the same commit, {first[:SHORT]}.")
    whole = _check_ends(oracle, versions.commit(first), versions.commit(last))
    return whole, versions.by_commit(whole, first, last)


def _release(versions: Versions, package: str, typed: str) -> str | None:
    """As in a matrix, a version of one or two parts stands for its newest patch."""
    if not is_version(typed):
        return None
    with contextlib.suppress(*([UnavailableError] if versions.clone else [])):
        wanted, listed = Version(typed), versions.listed(package)
        short = len(wanted.release) < 3 and not wanted.is_prerelease
        patches = [
            v
            for v in listed
            if short and not v.is_prerelease and v.release[: len(wanted.release)] == wanted.release
        ]
        return next(
            (str(v) for v in (*reversed(patches), *(v for v in listed if v == wanted))), None
        )
    return None


def _commit(clone: Clone, typed: str) -> str:
    if commit := clone.find(typed):
        return commit
    raise UserError(f"'{typed}' is neither a release on the index nor a commit or tag in --git.")


def _deeper(oracle: Oracle, blame: Blame, depth: Depth) -> Found:
    """One package that moved between two releases is narrowed further."""
    span, chosen = blame.span, [change for unit in blame.chosen for change in unit]
    records = [oracle.bench.record(end) for end in (span.before, span.after)]
    actual = differences(*records)
    names = {(change.kind, change.name) for change in chosen}
    # A dependency that only came or went is a passenger. One that changed version is a suspect.
    suspects = [c for c in actual if (c.kind, c.name) in names or (c.before and c.after)]
    only, notes = suspects[0], []
    ends = only.before or "", only.after or ""
    if len(suspects) == 1 and only.kind == "package" and all(map(is_version, ends)):
        versions = Versions(oracle, Base(oracle.bench, span.before), only.name, depth)
        try:
            narrowed = list(versions.by_release(span, *ends))
        except UnavailableError as error:
            narrowed, notes = [], [f"Its releases could not be tried. {error}"]
        if narrowed:
            yield from narrowed
            return
        notes = notes or ["No one release between these could be confirmed."]
    shown = [
        c.model_copy(update={"name": "tensorflow"})
        if c.name in ("tensorflow-cpu", "tensorflow-gpu")
        else c
        for c in suspects
    ]
    culprit = new_culprit(oracle, span, shown)
    culprit.moved = [change for change in actual if change not in suspects]
    culprit.notes = notes
    if len(suspects) > 1:
        each_needed = blame.separable and len(suspects) == len(blame.chosen)
        culprit.notes.append(
            "It takes all of these: without any one of them, the change is gone."
            if each_needed
            else "These cannot be separated, so they moved together."
        )
    yield culprit, span
