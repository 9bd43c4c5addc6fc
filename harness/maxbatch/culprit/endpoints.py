"""The environments that a bisection starts from: the matrix's, or as a stored run had them."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from maxbatch.culprit import Question
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.install import take_inventory
from maxbatch.environments.pythons import wanted_python
from maxbatch.errors import UserError, suggest
from maxbatch.frameworks import FRAMEWORKS, family
from maxbatch.matrix.specs import EnvironmentSpec, Matrix, ModelSpec, Pin, choose
from maxbatch.matrix.values import is_version
from maxbatch.publish.rebuild import spec_from_record
from maxbatch.results.store import load

Spec = TypeVar("Spec", EnvironmentSpec, ModelSpec)


def only_one(kind: str, typed: str, specs: dict[str, Spec]) -> Spec:
    if len(names := list(choose(kind, [typed], specs.values()))) > 1:
        raise UserError(f"'{typed}' is several {kind}s. {suggest('', names)}")
    return specs[names[0]]


def question_model(matrix: Matrix, question: Question) -> ModelSpec:
    model = only_one("model", question.model, matrix.models)
    return replace(model, measure=(question.metric,), require=None)


def find_endpoints(matrix: Matrix, question: Question) -> list[EnvironmentSpec]:
    """Both ends, or for one package the environment from which both are made."""
    if not question.package:
        old, new = endpoint_pair(matrix, question.old, question.new)
        if old == new:
            raise UserError("--from and --to name the same environment.")
        return [old, new]
    spec = endpoint(matrix, str(question.environment))
    package = family(canonicalize_name(question.package))[0]
    if question.git:  # the ends may be commits, which only the clone and the index can tell
        return [replace(spec, pins=tuple(p for p in spec.pins if p.name != package or p.version))]
    for typed in (question.old, question.new):
        if not is_version(typed):
            raise UserError(f"'{typed}' is not a version. For a commit, add --git URL.")
    if spec.user_managed or spec.lock or "nightly" in question.package:
        return [spec]
    # With its pin replaced, the entry has the dependencies of that release's day.
    name, pin = f"{package} {question.old}", Pin(package, version=question.old.lstrip("vV"))
    pins = (*(each for each in spec.pins if each.name != package), pin)
    python = wanted_python(spec) if spec.python or package not in FRAMEWORKS else None
    return [replace(spec, name=name, family=name, pins=pins, python=python)]


def matrix_entry(matrix: Matrix, typed: str) -> EnvironmentSpec | None:
    """Today's environment of the name that an end has, in the matrix or in a run."""
    named = (spec for name, spec in matrix.environments.items() if typed.endswith(f":{name}"))
    return matrix.environments.get(typed) or next(named, None)


def stored_run(matrix: Matrix, typed: str) -> tuple[Path, str] | None:
    """The two parts of RUN:ENV, or None for an environment of the matrix."""
    if typed in matrix.environments or ":" not in typed:
        return None
    for at, letter in enumerate(typed):
        if letter == ":" and Path(typed[:at]).exists():
            return Path(typed[:at]), typed[at + 1 :]
    path = typed.partition(":")[0]
    raise UserError(f"'{typed}' is no environment of the matrix, and there is no run at {path}.")


def run_folders(matrix: Matrix, *typed: str) -> tuple[Path, ...]:
    """Of those that are RUN:ENV. Their trials need not be run again."""
    paths = (stored[0] for each in typed if (stored := stored_run(matrix, each)))
    return tuple(dict.fromkeys(path if path.is_dir() else path.parent for path in paths))


def endpoint(matrix: Matrix, typed: str) -> EnvironmentSpec:
    if stored := stored_run(matrix, typed):
        return _from_run(matrix, *stored)
    return only_one("environment", typed, matrix.environments)


def endpoint_pair(matrix: Matrix, old: str, new: str) -> list[EnvironmentSpec]:
    """The second keeps its name, under which its trials are kept."""
    first, second = endpoint(matrix, old), endpoint(matrix, new)
    if first.name != second.name or old == new:
        return [first, second]
    stored = stored_run(matrix, old)
    when = f"of {load(stored[0]).started:%Y-%m-%d %H:%M:%S}" if stored else "of today"
    return [replace(first, name=f"{first.name} {when}"), second]


def _from_run(matrix: Matrix, path: Path, name: str) -> EnvironmentSpec:
    run = load(path)
    records = dict(run.environments)
    for earlier, part in run.earlier.items():
        records |= {f"{each}@{earlier}": record for each, record in part.environments.items()}
    if name not in records:
        raise UserError(f"{path} has no environment '{name}'. {suggest(name, records)}")
    plain, earlier = name.rsplit("@", 1) if name not in run.environments else (name, "")
    record, today = records[name], matrix.environments.get(plain)
    label = f"{plain} of {run.earlier[earlier].started:%Y-%m-%d %H:%M:%S}" if earlier else plain
    try:
        spec = spec_from_record(label, record, matrix, today)
        python = today.interpreter if today else None
        if python and take_inventory(python).packages == record.packages:
            return replace(spec, interpreter=python, lock=None)  # no index may have them
    except UnavailableError as error:
        raise UserError(f"{path}:{name}: {error}") from None
    return spec
