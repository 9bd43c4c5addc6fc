"""An installed environment, from which others are made that differ as little as they can."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from packaging.version import Version

from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.environments.listing import list_releases
from maxbatch.environments.locked import parse_lock
from maxbatch.environments.pytorch import installable, options_for
from maxbatch.environments.releases import Index
from maxbatch.environments.relock import relock_with_changes, required_by
from maxbatch.environments.resolve import SETTLING_TIME, Resolver
from maxbatch.frameworks import FRAMEWORKS, family, leader_of, tf_keras
from maxbatch.matrix.specs import EnvironmentSpec

_listed = functools.cache(list_releases)


class BaseEnvironment:
    """`spec` is the same environment as a lock. What makes another raises UnavailableError."""

    def __init__(self, comparer: EnvironmentComparer, spec: EnvironmentSpec) -> None:
        pool, (self.record,) = comparer.pool, comparer.install(spec)
        self._index = Index(pool.matrix.folder)
        # A build such as 2.13.0+cpu may have come from anywhere. The index's own then stands in.
        self.lines = installable(self._index, [each.line for each in parse_lock(self.record.lock)])
        self.required_by = required_by(pool.runners[spec.name].installed.python)
        self.inventory = pool.runners[spec.name].installed.inventory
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

    @property
    def built_with_framework(self) -> list[str]:
        """The compiled packages, which go along when a framework moves.

        Requirements do not say what they were built against: TensorFlow 2.22 allows NumPy 1.26,
        and crashes with it.
        """
        names = (name for name in self.inventory.compiled if not name.startswith("nvidia-"))
        return [name for name in names if leader_of(name) not in FRAMEWORKS]

    def releases(self, package: str) -> dict[Version, datetime | None]:
        return _listed(package, self._index.folder)

    def moved(
        self,
        spec: EnvironmentSpec,
        moves: Mapping[str, str | None],
        as_of: datetime | None = None,
        second_choice: Sequence[str] = (),
        followers: Collection[str] = (),
    ) -> EnvironmentSpec:
        """`spec` is `self.spec`, with whatever else is to differ."""
        tops = {name for name, others in self.required_by.items() if not others}
        return relock_with_changes(
            self._resolver, spec, tops, moves, as_of, second_choice, followers
        )

    def with_line(self, package: str, line: str, **how: Any) -> EnvironmentSpec:
        """With the package from that requirement, under whichever name that is published."""
        return self.moved(self.spec, {**dict.fromkeys(family(package)), package: line}, **how)

    def with_tf_keras(self) -> EnvironmentSpec:
        """The same TensorFlow, running Keras 2."""
        variables = self.spec.variables | tf_keras.VARIABLES
        spec = replace(self.spec, variables=variables, preludes=(tf_keras.PRELUDE,))
        return self.moved(spec, {"tf-keras": tf_keras.requirement(self.record.packages)})

    def with_release(self, package: str, version: str, **how: Sequence[str]) -> EnvironmentSpec:
        """What follows it is as it was in that release's day."""
        date, line = self.releases(package).get(Version(version)), f"{package}=={version}"
        tag = self.record.packages.get(package, "").partition("+")[2]
        if tag and "+" not in line and options_for(self._index, f"{line}+{tag}") is not None:
            line += f"+{tag}"  # the same build as this one's
        as_of = date and date + SETTLING_TIME
        return self.with_line(package, line, as_of=as_of, **how)
