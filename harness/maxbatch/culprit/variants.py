"""Makes the environments that lie between two ends."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.environments import tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.locked import parse_lock
from maxbatch.environments.relock import relock_with_changes, top_packages
from maxbatch.environments.resolve import Resolver
from maxbatch.matrix.specs import EnvironmentSpec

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
