"""A bisection in order: the ends, then which package, then which of its versions."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer, share_of_change
from maxbatch.culprit.git import Clone
from maxbatch.culprit.packages import MinimalDifference, minimal_differences
from maxbatch.culprit.variants import BaseEnvironment, family, find_endpoint, one_of, pinned
from maxbatch.culprit.versions import SHORT, Depth, Versions, new_culprit
from maxbatch.engine import Progress
from maxbatch.engine.start import RunOptions, open_engine
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.locked import parse_lock
from maxbatch.errors import UserError, suggest
from maxbatch.finish import Publisher
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, Matrix, Pin, choose
from maxbatch.matrix.values import is_version
from maxbatch.results.differences import differences
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Culprit, MetricName, Verdict
from maxbatch.scripts.confirm import try_scripts

Found = Iterator[tuple[Culprit, ComparedPair]]


class NoDifferenceError(UserError):
    """The ends are alike, so there is nothing to look for."""


@dataclass(frozen=True)
class Question:
    model: str
    old: str  # --from
    new: str  # --to
    metric: MetricName
    depth: Depth
    environment: str | None = None
    package: str | None = None


def find_culprits(
    comparer: EnvironmentComparer, question: Question, ends: list[EnvironmentSpec]
) -> None:
    if question.package:
        whole, found = _one_package(comparer, question, ends[0])
    else:
        whole = _check_ends(comparer, *ends)
        found = (
            each
            for blame in minimal_differences(comparer, whole)
            for each in _deeper(comparer, blame, question.depth)
        )
    steps = []
    for step in found:
        steps.append(step)
        comparer.run.culprits.append(step[0])  # an interrupted run shows those found so new
    # On the way there may be steps the other way. Those that explain the ends come first.
    steps.sort(key=lambda step: step[1].comparison.verdict is not whole.comparison.verdict)
    comparer.run.culprits, spans = (
        [culprit for culprit, _ in steps],
        [compared for _, compared in steps],
    )
    if not spans:
        comparer.run.comparisons = [whole.comparison]
        comparer.run.notes.append(
            "The ends differ, but no one step could be confirmed: the change is spread over steps "
            "that are each under the threshold, or the edge is too noisy."
        )
        return
    for culprit, compared in zip(comparer.run.culprits, spans, strict=True):
        part = share_of_change(compared.comparison, whole.comparison)
        culprit.share = part if 0 < part < 1 and (len(spans) > 1 or part < 0.8) else None
    comparer.run.comparisons = [compared.comparison for compared in spans]


def _check_ends(
    comparer: EnvironmentComparer, old: EnvironmentSpec, new: EnvironmentSpec
) -> ComparedPair:
    comparer.pool.progress.say(f"Checking both ends: {old.name} and {new.name}")
    whole = comparer.compare(old, new)
    cells = [comparer.cell(end) for end in (old, new)]
    if whole.comparison.verdict is Verdict.UNCHANGED:
        sizes = f" ({cells[0].max} and {cells[1].max})" if comparer.metric == "max" else ""
        comparer.run.notes.append(
            f"The ends do not differ: {old.name} and {new.name} measure the same{sizes}."
        )
        comparer.run.finished = True
        raise NoDifferenceError(comparer.run.notes[-1])
    if not whole.differs:
        reasons = " ".join(
            filter(None, [whole.comparison.reason, *(cell.reason for cell in cells)])
        )
        raise UnavailableError(f"The ends were not shown to differ. {reasons}")
    return whole


def _one_package(
    comparer: EnvironmentComparer, question: Question, start: EnvironmentSpec
) -> tuple[ComparedPair, Found]:
    base, typed = BaseEnvironment(comparer, start), canonicalize_name(str(question.package))
    held = [name for name in family(typed) if name in base.record.packages]
    package = held[0] if held and typed == family(typed)[0] else typed
    versions = Versions(comparer, base, package, question.depth)
    old, new = (_release(versions, package, each) for each in (question.old, question.new))
    if old and new:
        is_start = f"{package}=={old}" in base.lines
        first_end = start if is_start else versions.release(old)
        whole = _check_ends(comparer, first_end, versions.release(new))
        return whole, versions.by_release(whole, old, new)
    if not versions.clone:
        known = [str(version) for version in reversed(versions.listed(package))]
        wrong = question.new if old else question.old
        raise UserError(f"The index lists no {package} {wrong}. {suggest(wrong, known)}")
    first, last = (_commit(versions.clone, each) for each in (question.old, question.new))
    if first == last:
        raise NoDifferenceError(f"--from and --to name the same commit, {first[:SHORT]}.")
    whole = _check_ends(comparer, versions.commit(first), versions.commit(last))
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


def _deeper(comparer: EnvironmentComparer, blame: MinimalDifference, depth: Depth) -> Found:
    """One package that moved between two releases is narrowed further."""
    compared, chosen = blame.compared, [change for unit in blame.chosen for change in unit]
    records = [comparer.record(end) for end in (compared.before, compared.after)]
    actual = differences(*records)
    names = {(change.kind, change.name) for change in chosen}
    # A dependency that only came or went is a passenger. One that changed version is a suspect.
    suspects = [c for c in actual if (c.kind, c.name) in names or (c.before and c.after)]
    only, notes = suspects[0], []
    ends = only.before or "", only.after or ""
    if len(suspects) == 1 and only.kind == "package" and all(map(is_version, ends)):
        versions = Versions(comparer, BaseEnvironment(comparer, compared.before), only.name, depth)
        try:
            narrowed = list(versions.by_release(compared, *ends))
        except UnavailableError as error:
            narrowed, notes = [], [f"Its releases could not be tried. {error.summary}"]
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
    culprit = new_culprit(comparer, compared, shown)
    culprit.moved = [change for change in actual if change not in suspects]
    culprit.notes = notes
    if len(suspects) > 1:
        each_needed = blame.separable and len(suspects) == len(blame.chosen)
        culprit.notes.append(
            "It takes all of these: without any one of them, the change is gone."
            if each_needed
            else "These cannot be separated, so they moved together."
        )
    yield culprit, compared


def run_bisection(
    matrix: Matrix, question: Question, options: RunOptions, progress: Progress
) -> Path:
    """Returns the run's folder. The report is written however the bisection ends."""
    name = one_of(
        "model", question.model, choose("model", [question.model], matrix.models.values())
    )
    model = replace(matrix.models[name], measure=(question.metric,), require=None)
    ends = _first_ends(matrix, question)
    # Going deeper is the same task, and reuses the trials.
    options = replace(options, task=private_digest(replace(question, depth=Depth())))
    cells = [CellSpec(end, model) for end in ends]
    with open_engine(matrix, cells, options, progress) as (engine, folder):
        run, pool = engine.run, engine.environments
        run.baseline, publisher = ends[0].name, Publisher(engine, folder, options.with_source)
        with publisher.at_end():
            try:
                pool.install_all(ends)
                for end in ends:
                    if problem := pool.records[end.name].problem:
                        raise UnavailableError(f"{end.name} is unavailable: {problem}")
                locks = (parse_lock(pool.records[end.name].lock) for end in ends)
                pool.shared = {package.line for lock in locks for package in lock}
                engine.meters.consider((end, pool.records[end.name]) for end in ends if model.file)
                find_culprits(EnvironmentComparer(engine, model), question, ends)
                try_scripts(engine, publisher.exporter(), {})
                run.finished = True
            except UnavailableError as error:
                run.notes.append(f"The bisection could not go on. {error.summary}")
                publisher.detail = error.detail
    return folder


def _first_ends(matrix: Matrix, question: Question) -> list[EnvironmentSpec]:
    """Both ends, or for one package the environment from which both are made."""
    if not question.package:
        ends = [find_endpoint(matrix, typed) for typed in (question.old, question.new)]
        if ends[0] == ends[1]:
            raise NoDifferenceError("--from and --to name the same environment.")
        if ends[0].name == ends[1].name:
            ends[1] = replace(ends[1], name=f"{ends[1].name} (to)")
        return ends
    spec = find_endpoint(matrix, str(question.environment))
    package = family(canonicalize_name(question.package))[0]
    if question.depth.git:  # the ends may be commits, which only the clone and the index can tell
        kept = tuple(pin for pin in spec.pins if pin.name != package or pin.version)
        return [replace(spec, pins=kept)]
    for typed in (question.old, question.new):
        if not is_version(typed):
            raise UserError(f"'{typed}' is not a version. For a commit, add --git URL.")
    if spec.user_managed or spec.lock:
        return [spec]
    return [pinned(spec, Pin(package, version=question.old.lstrip("vV")), question.old)]
