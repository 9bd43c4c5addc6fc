"""The environments of a bisection: its two endpoints, and those that lie between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.environments import tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.install import take_inventory
from maxbatch.environments.locked import parse_lock
from maxbatch.environments.pythons import wanted_python
from maxbatch.environments.relock import relock_with_changes, top_packages
from maxbatch.environments.resolve import Resolver
from maxbatch.errors import UserError, suggest
from maxbatch.matrix.specs import EnvironmentSpec, Matrix, Pin, choose
from maxbatch.publish.rebuild import spec_from_record
from maxbatch.results.store import load


def one_of(kind: str, name: str, names: dict[str, None]) -> str:
    if len(names) > 1:
        raise UserError(f"'{name}' is several {kind}s. {suggest('', names)}")
    return next(iter(names))


def find_endpoint(matrix: Matrix, typed: str) -> EnvironmentSpec:
    """An environment of the matrix, or RUN:ENV for one as a stored run had it."""
    splits = [(typed[:at], typed[at + 1 :]) for at, letter in enumerate(typed) if letter == ":"]
    stored = [(Path(path), name) for path, name in splits if Path(path).exists()]
    if stored and typed not in matrix.environments:
        return _from_run(matrix, *stored[0])
    if splits and typed not in matrix.environments:
        raise UserError(
            f"'{typed}' is no environment of the matrix, and there is no run at {splits[0][0]}."
        )
    return matrix.environments[
        one_of("environment", typed, choose("environment", [typed], matrix.environments.values()))
    ]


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
        if (
            today
            and today.interpreter
            and take_inventory(today.interpreter).packages == record.packages
        ):
            return replace(spec, interpreter=today.interpreter, lock=None)  # no index may have them
    except UnavailableError as error:
        raise UserError(f"{path}:{name}: {error}") from None
    return spec


def pinned(spec: EnvironmentSpec, pin: Pin, label: str) -> EnvironmentSpec:
    """The same entry with one pin replaced, and so with the dependencies of that day."""
    name = f"{pin.name} {label}"
    pins = (*(each for each in spec.pins if each.name != pin.name), pin)
    python = wanted_python(spec) if spec.python or pin.name != "tensorflow" else None
    return replace(spec, name=name, family=name, pins=pins, python=python)


KERAS = ("keras", "keras-nightly")


def family(package: str) -> tuple[str, ...]:
    """The distributions that install the same module. The first is its everyday name."""
    return next(
        (names for names in (tensorflow.DISTRIBUTIONS, KERAS) if package in names), (package,)
    )


class BaseEnvironment:
    """An installed environment, from which others differ as little as they can."""

    def __init__(self, comparer: EnvironmentComparer, spec: EnvironmentSpec) -> None:
        pool = comparer.pool
        pool.install_all([spec])
        self.record = comparer.record(spec)
        if self.record.problem:
            raise UnavailableError(f"{spec.name} is unavailable: {self.record.problem}")
        self.lines = tuple(package.line for package in parse_lock(self.record.lock))
        self._tops = top_packages(pool.runners[spec.name].installed.python)
        self._resolver = Resolver(pool.matrix.folder, pool.device.kind, pool.today)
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

    def at(
        self, package: str, label: str, requirement: str, as_of: datetime | None
    ) -> EnvironmentSpec:
        """With one package at another version, under whichever name that is published."""
        moves = {**dict.fromkeys(family(package)), package: requirement}
        name = f"{package} {label}"
        return self.moved(replace(self.spec, name=name, family=name), moves, as_of)
