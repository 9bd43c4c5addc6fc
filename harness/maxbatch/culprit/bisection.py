"""A bisection in order: the ends, then which package, then which of its versions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from maxbatch.culprit import Question
from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.commits import OwnCommits
from maxbatch.culprit.comparer import (
    SHORT,
    ComparedPair,
    EnvironmentComparer,
    Found,
    share_of_change,
)
from maxbatch.culprit.endpoints import find_endpoints, matrix_entry, question_model, run_folders
from maxbatch.culprit.search import Search, start_of
from maxbatch.culprit.suspects import between_releases
from maxbatch.culprit.task import Task, open_task
from maxbatch.culprit.versions import Versions
from maxbatch.engine import Progress
from maxbatch.engine.forecast import BISECTION_TRIALS
from maxbatch.engine.start import RunOptions
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError, suggest
from maxbatch.frameworks import family
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Run, Verdict


def run_bisection(
    matrix: Matrix, question: Question, options: RunOptions, progress: Progress
) -> Path:
    """Returns the run's folder. The report is written however the bisection ends."""
    model, ends = question_model(matrix, question), find_endpoints(matrix, question)
    options = task_options("bisect", matrix, question, options)
    with (
        open_task(matrix, model, ends, options, progress) as task,
        task.part("The bisection could not go on."),
    ):
        task.comparer.install_ends(*ends)
        if question.package:
            _record(task.comparer.run, *_in_one_package(task, question, ends[0]))
        else:
            find_culprits(task, question, check_ends(task.comparer, *ends))
        task.write_scripts()
    return task.publisher.folder


def task_options(
    command: str, matrix: Matrix, question: Question, options: RunOptions
) -> RunOptions:
    # Going deeper is the same task, and reuses the trials.
    name = f"{command} {private_digest(replace(question, pre=False, nightlies=False, git=None))}"
    typed = [question.environment] if question.environment else [question.old, question.new]
    return replace(options, task=name, earlier=run_folders(matrix, *typed))


def find_culprits(task: Task, question: Question, whole: ComparedPair) -> None:
    """Among all that differs between two environments."""
    task.comparer.expect(BISECTION_TRIALS)
    _record(task.comparer.run, whole, _among_differences(task, question, whole))


def _record(run: Run, whole: ComparedPair, search: Iterator[Found]) -> None:
    found = []
    for each in search:
        found.append(each)
        run.culprits.append(each.culprit)  # an interrupted run shows those found so far
    # On the way there may be steps the other way. Those that explain the ends come first.
    found.sort(key=lambda each: each.pair.verdict is not whole.verdict)
    run.culprits = [each.culprit for each in found]
    run.comparisons = [each.pair.comparison for each in found] or [whole.comparison]
    for culprit, pair in found:
        part = share_of_change(pair, whole)
        culprit.share = part if 0 < part < 1 and (len(found) > 1 or part < 0.8) else None
        if part > 1.2:
            culprit.notes.append(
                "That is more than the whole change: another step goes against it."
            )
    if not found:
        run.notes.append(
            "The ends differ, but no one step could be confirmed: the change is spread over steps "
            "that are each under the threshold, or the edge is too noisy."
        )


def check_ends(
    comparer: EnvironmentComparer, old: EnvironmentSpec, new: EnvironmentSpec
) -> ComparedPair:
    comparer.say(f"Checking both ends: {old.name} and {new.name}")
    whole, cells = comparer.compare(old, new), (comparer.cell(old), comparer.cell(new))
    if whole.verdict is Verdict.UNCHANGED:
        results = " and ".join(map(comparer.metric.label, cells))
        note = f"The ends do not differ: {old.name} and {new.name} measure the same ({results})."
        comparer.run.notes.append(note)
        comparer.run.finished = True
        raise UserError(note)
    if not whole.verdict.is_change:
        reasons = filter(None, [whole.comparison.reason, *(cell.reason for cell in cells)])
        raise UnavailableError(f"The ends were not shown to differ. {' '.join(reasons)}")
    return whole


def _in_one_package(
    task: Task, question: Question, start: EnvironmentSpec
) -> tuple[ComparedPair, Iterator[Found]]:
    comparer, candidates = task.comparer, task.candidates
    typed = canonicalize_name(str(question.package))
    versions = Versions(comparer, candidates, start, typed, question)
    old, new = versions.find_release(question.old), versions.find_release(question.new)
    if old and new:
        whole = check_ends(comparer, versions.release(old), versions.release(new))
        return whole, _by_release(comparer, candidates, question, whole)
    if not question.git:
        known = [str(version) for version in reversed(versions.listed(versions.package))]
        wrong = question.new if old else question.old
        raise UserError(f"The index lists no {versions.package} {wrong}. {suggest(wrong, known)}")
    old, new = versions.clone.commit(question.old), versions.clone.commit(question.new)
    if old == new:
        raise UserError(f"--from and --to name the same commit, {old[:SHORT]}.")
    whole = check_ends(comparer, versions.commit(old), versions.commit(new))
    return whole, versions.by_commit(whole, old, new)


def _among_differences(task: Task, question: Question, whole: ComparedPair) -> Iterator[Found]:
    comparer, kinds = task.comparer, {each.kind for each in whole.differences}
    if kinds == {"code"}:
        return OwnCommits(comparer, whole.after).narrow(whole)
    # Where two entries differ only in their ref, it was a commit that changed their packages.
    old, new = (matrix_entry(comparer.pool.matrix, end) for end in (question.old, question.new))
    is_one_entry = (
        old and new and replace(old.at(None), name=new.name, family=new.family) == new.at(None)
    )
    if "code" in kinds and new and is_one_entry and old != new:
        return OwnCommits(comparer, new).narrow(whole)
    return _by_release(comparer, task.candidates, question, whole)


def _by_release(
    comparer: EnvironmentComparer, candidates: Candidates, question: Question, whole: ComparedPair
) -> Iterator[Found]:
    """A ref is narrowed further, and so is one package's release where that was asked for."""
    asked = question.package and family(canonicalize_name(question.package))[0]
    for found in Search(comparer, candidates, asked, pre=question.pre).culprits(whole):
        first, *others = changes = found.culprit.changes
        if first.kind == "code" and not others:
            yield from list(OwnCommits(comparer, found.pair.before).narrow(found.pair)) or [found]
            continue
        # --git is the repository of the package that was named.
        deeper = question if asked in (None, family(first.name)[0]) else replace(question, git=None)
        goes_on = deeper.git or deeper.nightlies or "nightly" in first.name
        if goes_on and not others and between_releases(changes):
            start = start_of(found.pair)
            Versions(comparer, candidates, start, first.name, deeper).go_deeper(found)
        yield found
