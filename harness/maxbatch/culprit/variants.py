"""The environments of a bisection: its two endpoints, and those that lie between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from maxbatch.culprit import Question
from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.install import take_inventory
from maxbatch.environments.locked import parse_lock
from maxbatch.environments.pythons import wanted_python
from maxbatch.environments.pytorch import installable
from maxbatch.environments.releases import Index
from maxbatch.environments.relock import relock_with_changes, top_packages
from maxbatch.environments.resolve import Resolver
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


def find_endpoints(matrix: Matrix, question: Question) -> list[EnvironmentSpec]:
    """Both ends, or for one package the environment from which both are made."""
    if not question.package:
        old, new = _endpoint(matrix, question.old), _endpoint(matrix, question.new)
        if old == new:
            raise UserError("--from and --to name the same environment.")
        return [old, replace(new, name=f"{new.name} (to)") if old.name == new.name else new]
    spec = _endpoint(matrix, str(question.environment))
    package = family(canonicalize_name(question.package))[0]
    if question.git:  # the ends may be commits, which only the clone and the index can tell
        return [replace(spec, pins=tuple(p for p in spec.pins if p.name != package or p.version))]
    for typed in (question.old, question.new):
        if not is_version(typed):
            raise UserError(f"'{typed}' is not a version. For a commit, add --git URL.")
    if spec.user_managed or spec.lock:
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


def _endpoint(matrix: Matrix, typed: str) -> EnvironmentSpec:
    """An environment of the matrix, or RUN:ENV for one as a stored run had it."""
    if typed in matrix.environments or ":" not in typed:
        return only_one("environment", typed, matrix.environments)
    for at, letter in enumerate(typed):
        if letter == ":" and Path(typed[:at]).exists():
            return _from_run(matrix, Path(typed[:at]), typed[at + 1 :])
    path = typed.partition(":")[0]
    raise UserError(f"'{typed}' is no environment of the matrix, and there is no run at {path}.")


def _from_run(matrix: Matrix, path: Path, name: str) -> EnvironmentSpec:
    run = load(path)
    records = dict(run.environments)
    for earlier, part in run.earlier.items():
        records |= {f"{each}@{earlier}": record for each, record in part.environments.items()}
    if name not in records:
        raise UserError(f"{path} has no environment '{name}'. {suggest(name, records)}")
    plain, _, earlier = name.partition("@")
    record, today = records[name], matrix.environments.get(plain)
    label = f"{plain} of {run.earlier.get(earlier, run).started:%Y-%m-%d %H:%M:%S}"
    try:
        spec = spec_from_record(label, record, matrix, today)
        python = today.interpreter if today else None
        if python and take_inventory(python).packages == record.packages:
            return replace(spec, interpreter=python, lock=None)  # no index may have them
    except UnavailableError as error:
        raise UserError(f"{path}:{name}: {error}") from None
    return spec


class BaseEnvironment:
    """An installed environment, from which others differ as little as they can."""

    def __init__(self, comparer: EnvironmentComparer, spec: EnvironmentSpec) -> None:
        pool, (self.record,) = comparer.pool, comparer.install(spec)
        # A build such as 2.13.0+cpu may have come from anywhere. The index's own then stands in.
        self.index = Index(pool.matrix.folder)
        self.lines = installable(self.index, [each.line for each in parse_lock(self.record.lock)])
        self._tops = top_packages(pool.runners[spec.name].installed.python)
        self._resolver = Resolver(
            pool.matrix.folder, pool.device.kind, pool.today, pool.device.card
        )
        self.spec = replace(
            spec,
            pins=(),
            requirements=None,
            project=None,
            interpreter=None,
            lock_is_users=spec.user_managed,
            python=self.record.python,
            lock=self.lines,
        )

    def moved(
        self,
        spec: EnvironmentSpec,
        moves: Mapping[str, str | None],
        as_of: datetime | None = None,
        second_choice: Sequence[str] = (),
    ) -> EnvironmentSpec:
        """`spec` is `self.spec`, with whatever else is to differ. Raises UnavailableError."""
        return relock_with_changes(self._resolver, spec, self._tops, moves, as_of, second_choice)
