"""The environments that lie between two others. Each is a lock that has resolved."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace

from maxbatch.culprit.base import BaseEnvironment
from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.culprit.suspects import CUDA_UNITS, listed, unit_name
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

    def built_with_framework(self, before: EnvironmentSpec, after: EnvironmentSpec) -> list[str]:
        """The compiled packages that differ, which a new framework takes along.

        Requirements do not say what they were built against: TensorFlow 2.22 allows NumPy 1.26,
        and crashes with it.
        """
        compiled = self.base(before).inventory.compiled
        moved = (c for c in self.changes(before, after) if c.after and c.name in compiled)
        return [each.name for each in moved if unit_name(each) not in (*FRAMEWORKS, *CUDA_UNITS)]

    def release(
        self, base: EnvironmentSpec, package: str, version: str, followers: Sequence[str] = ()
    ) -> EnvironmentSpec:
        spec = self.base(base).with_release(package, version, followers)
        return self.named(spec, f"{package} {version}")

    def stand_in(self, spec: EnvironmentSpec, keras_2: str) -> EnvironmentSpec:
        """The same TensorFlow, running Keras 2 from tf-keras."""
        base, self._keras_2 = self.base(spec), keras_2
        line = tf_keras.requirement(base.record.packages)
        variables, preludes = spec.variables | tf_keras.VARIABLES, (tf_keras.PRELUDE,)
        legacy = replace(base.spec, variables=variables, preludes=preludes)
        return self.named(base.moved(legacy, {"tf-keras": line}), f"{spec.name} with tf-keras")

    def mixture(
        self,
        before: EnvironmentSpec,
        after: EnvironmentSpec,
        units: Sequence[str],
        followers: Sequence[str] = (),
    ) -> EnvironmentSpec:
        """`before` with these units as `after` has them. What has to follow, follows them there.

        So do the `followers`, if a framework moves.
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
            if followers and any(family(name)[0] in FRAMEWORKS for name in moved):
                spec = move(followers=followers)
        return self.named(spec, f"{listed(units)} {_content(spec)[:4]}")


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
