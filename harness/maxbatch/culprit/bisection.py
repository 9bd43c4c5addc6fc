"""A bisection, from its two ends to the report."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.culprit.endpoints import find_endpoint, one_of, pinned
from maxbatch.culprit.search import NoDifferenceError, Question, find_culprits
from maxbatch.culprit.variants import family
from maxbatch.culprit.versions import Depth
from maxbatch.engine.progress import Progress
from maxbatch.engine.start import RunOptions, open_engine
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.locked import parse_lock
from maxbatch.errors import UserError
from maxbatch.finish import Publisher
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, Matrix, Pin, choose
from maxbatch.matrix.values import is_version
from maxbatch.results.digest import private_digest
from maxbatch.scripts.confirm import try_scripts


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
