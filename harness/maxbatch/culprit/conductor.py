"""A bisection, from its two ends to the report."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from maxbatch.culprit.bench import Bench
from maxbatch.culprit.ends import find_end, one_of, pinned
from maxbatch.culprit.hunt import NoDifferenceError, Question, hunt
from maxbatch.culprit.oracle import Oracle
from maxbatch.culprit.variants import family
from maxbatch.culprit.versions import Depth
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, Matrix, Pin, choose
from maxbatch.matrix.values import is_version
from maxbatch.report.files import write_report
from maxbatch.results.digest import private_digest
from maxbatch.results.store import load
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.meters import settle_meter
from maxbatch.sweep.progress import Progress
from maxbatch.sweep.start import Resources, default_folder, open_lab
from maxbatch.sweep.trials import OutsidePoolError


def bisect(
    matrix: Matrix, question: Question, out: Path | None, resources: Resources, progress: Progress
) -> Path:
    """Returns the run's folder. The report is written however the bisection ends."""
    model = matrix.models[
        one_of("model", question.model, choose("model", [question.model], matrix.models.values()))
    ]
    ends = _first_ends(matrix, question)
    cells = tuple(CellSpec(end, model) for end in ends)
    # The other entries stay, since those of one list share a date.
    environments = matrix.environments | {end.name: end for end in ends}
    small = replace(
        matrix,
        environments=environments,
        models={model.name: model},
        cells=cells,
        baseline=ends[0].name,
    )
    task = private_digest(replace(question, depth=Depth()))  # going deeper reuses the trials
    folder = out or default_folder(matrix, task=task)
    with open_lab(small, list(cells), folder, resources, progress, task=task) as lab:
        try:
            _conduct(lab, Oracle(Bench(lab, model), question.metric, model.size), question, ends)
            lab.run.finished = True
        except UnavailableError as error:
            lab.run.notes.append(f"The bisection could not go on. {error}")
        finally:
            lab.close()
            with lab.editing():
                pass
            write_report(load(folder), folder)
    return folder


def _first_ends(matrix: Matrix, question: Question) -> list[EnvironmentSpec]:
    """Both ends, or for one package the environment from which both are made."""
    if not question.package:
        ends = [find_end(matrix, typed) for typed in (question.near, question.far)]
        if ends[0] == ends[1]:
            raise NoDifferenceError("--from and --to name the same environment.")
        if ends[0].name == ends[1].name:
            ends[1] = replace(ends[1], name=f"{ends[1].name} (to)")
        return ends
    spec = find_end(matrix, str(question.environment))
    package = family(canonicalize_name(question.package))[0]
    if question.depth.git:  # the ends may be commits, which only the clone and the index can tell
        kept = tuple(pin for pin in spec.pins if pin.name != package or pin.version)
        return [replace(spec, pins=kept)]
    for typed in (question.near, question.far):
        if not is_version(typed):
            raise UserError(f"'{typed}' is not a version. For a commit, add --git URL.")
    if spec.user_managed or spec.lock:
        return [spec]
    return [pinned(spec, Pin(package, version=question.near.lstrip("vV")), question.near)]


def _conduct(lab: Lab, oracle: Oracle, question: Question, ends: list[EnvironmentSpec]) -> None:
    bench = oracle.bench
    lab.each(bench.install, ends)
    for end in ends:
        if problem := bench.record(end).problem:
            bench.ready(end)
            raise UnavailableError(f"{end.name} is unavailable: {problem}")
    bench.shared = {line for end in ends for line in lab.runners[end.name].ready.lock.splitlines()}
    settle_meter(lab)
    while True:
        lab.run.timelines, lab.run.culprits, lab.run.comparisons = [], [], []
        try:
            return hunt(lab, oracle, question, ends)
        except OutsidePoolError as error:
            lab.progress.say(f"Starting again under the process meter: {error}.")
            lab.outside_pool[bench.model.family] = str(error)
