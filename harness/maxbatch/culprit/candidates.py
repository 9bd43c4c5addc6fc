"""The environments that lie between two others. Each is a lock that has resolved."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace

from maxbatch.culprit.base import BaseEnvironment
from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.culprit.suspects import listed, unit_name, units_of
from maxbatch.environments.cuda import cudnn_folder
from maxbatch.environments.resolve import line_name
from maxbatch.frameworks import FRAMEWORKS, family, tf_keras
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import differences
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Change, Environment


class Candidates:
    """One content is always one environment, under one name. Each may raise UnavailableError."""

    def __init__(self, comparer: EnvironmentComparer) -> None:
        self._comparer = comparer
        self._bases: dict[str, BaseEnvironment] = {}
        self._by_content: dict[str, EnvironmentSpec] = {}
        self._naming = threading.Lock()  # the next ones are resolved while a trial runs
        self._keras_2 = ""  # the release that tf-keras stands for

    def base(self, spec: EnvironmentSpec) -> BaseEnvironment:
        if spec.name not in self._bases:
            self._bases[spec.name] = base = BaseEnvironment(self._comparer, spec)
            self._by_content.setdefault(_content(base.spec), spec)
        return self._bases[spec.name]

    def named(self, spec: EnvironmentSpec, name: str) -> EnvironmentSpec:
        content = _content(spec)
        with self._naming:
            taken = {*self._bases, *(each.name for each in self._by_content.values())}
            name += f" {content[:4]}" * (name in taken)
            return self._by_content.setdefault(content, replace(spec, name=name, family=name))

    def changes(self, old: EnvironmentSpec, new: EnvironmentSpec) -> list[Change]:
        """What differs, where a stand-in counts as having the Keras that it stands for."""
        ends = [(self._comparer.pool.records[end.name], is_stand_in(end)) for end in (old, new)]
        is_mixed = is_stand_in(old) != is_stand_in(new)
        found = differences(*(self._as_keras_2(r) if stands_in else r for r, stands_in in ends))
        return [each for each in found if not (is_mixed and each.name in tf_keras.NAMES)]

    def _as_keras_2(self, record: Environment) -> Environment:
        return record.model_copy(update={"packages": record.packages | {"keras": self._keras_2}})

    def followers(self, before: EnvironmentSpec, after: EnvironmentSpec) -> list[str]:
        """The packages that go along if a framework moves from one towards the other."""
        changes = self.changes(before, after)
        if not FRAMEWORKS.keys() & units_of(changes):
            return []
        compiled = self.base(before).built_with_framework
        return [each.name for each in changes if each.after and each.name in compiled]

    def release(
        self, base: EnvironmentSpec, package: str, version: str, **how: Sequence[str]
    ) -> EnvironmentSpec:
        spec = self.base(base).with_release(package, version, **how)
        return self.named(spec, f"{package} {version}")

    def stand_in(self, spec: EnvironmentSpec, keras_2: str) -> EnvironmentSpec:
        self._keras_2 = keras_2
        return self.named(self.base(spec).with_tf_keras(), f"{spec.name} with tf-keras")

    def mixture(
        self,
        before: EnvironmentSpec,
        after: EnvironmentSpec,
        units: Sequence[str],
        *,
        is_least: bool = False,
    ) -> EnvironmentSpec:
        """`before` with these units as `after` has them. What has to follow, follows them there.

        So do a framework's `followers`, unless it `is_least`.
        """
        every = self.changes(before, after)
        if (changes := [each for each in every if unit_name(each) in units]) == every:
            return after
        old, new = self.base(before), self.base(after)
        installs = any(change.kind in ("package", "python", "cuda") for change in changes)
        spec = old.spec if installs else before
        for change in changes:
            spec = _applied(spec, change, new.spec)
        if installs:
            lines = {line_name(line): line for line in new.lines}
            moves = {c.name: lines.get(c.name) for c in changes if c.kind == "package"}
            move = functools.partial(old.moved, spec, moves, second_choice=new.lines)
            spec = move()
            moved = map(line_name, set(spec.lock or ()) - set(old.lines))
            if not is_least and any(family(name)[0] in FRAMEWORKS for name in moved):
                spec = move(followers=self.followers(before, after))
        return self.named(spec, f"{before.name} with {listed(units)} of {after.name}")


def is_stand_in(spec: EnvironmentSpec) -> bool:
    return tf_keras.PRELUDE in spec.preludes


def _applied(spec: EnvironmentSpec, change: Change, new: EnvironmentSpec) -> EnvironmentSpec:
    def taken(mine: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
        others = {name: value for name, value in mine.items() if name != change.name}
        return others | {name: value for name, value in theirs.items() if name == change.name}

    match change.kind, change.name:
        case "code", _:
            return replace(spec, checkout=new.checkout)
        case "python", _:
            return replace(spec, python=new.python)
        case "switch", "backend":
            return replace(spec, backend=new.backend)
        case "cuda", "cuda" | "cuda_home":
            version = None if new.cuda_home else change.after
            return replace(spec, cuda=version, cuda_home=new.cuda_home)
        case "cuda", _:
            folder = cudnn_folder(new)
            return replace(spec, cudnn=None if folder else change.after, cudnn_home=folder)
        case "switch", _:
            return replace(spec, switches=taken(spec.switches, new.switches))
        case "variable", _:
            return replace(spec, variables=taken(spec.variables, new.variables))
    return spec


def _content(spec: EnvironmentSpec) -> str:
    lock, variables = tuple(sorted(spec.lock or ())), dict(sorted(spec.variables.items()))
    plain = replace(spec, name="", family="", as_of=None, lock=lock, variables=variables)
    return private_digest(plain)
