"""From what an environment asks for to a lock of every package."""

import contextlib
import functools
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path, PurePath

from packaging.requirements import Requirement
from packaging.version import Version

from maxbatch.environments import cuda, tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.locked import LockedPackage
from maxbatch.environments.pythons import OWN_VERSION, wanted_python
from maxbatch.environments.uv import compile_as_of
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec, Pin
from maxbatch.matrix.values import MOVING_VERSIONS
from maxbatch.results.format import DeviceKind

# Long enough for a release's companions to come out, too short for them to move on.
SETTLING_TIME = timedelta(days=7)


@dataclass(frozen=True)
class Lock:
    lines: tuple[str, ...]  # of a requirements file
    as_of: datetime | None


@dataclass(frozen=True)
class Release:
    version: str
    date: datetime | None  # None where the index gives no dates


@dataclass(frozen=True)
class Resolver:
    folder: Path
    device: DeviceKind
    now: datetime

    def resolve(
        self, spec: EnvironmentSpec, family: Sequence[EnvironmentSpec], python: Path
    ) -> Lock:
        """`family` is all that the same entry expanded to. They share one date."""
        as_of = self._as_of(spec, family)
        lines = self._compile(spec, python, as_of)
        if len(tensorflow.installed(map(line_name, lines))) > 1 and self.device == "cpu":
            # A package asked for `tensorflow`, whose files would overwrite `tensorflow-cpu`'s.
            lines = self._compile(spec, python, as_of, plain_tensorflow=True)
        if len(twins := tensorflow.installed(map(line_name, lines))) > 1:
            raise UnavailableError(f"{' and '.join(twins)} would overwrite each other's files.")
        if self.device == "gpu":
            lines = self.with_cuda(spec, lines)
        return Lock(lines, as_of)

    def with_cuda(self, spec: EnvironmentSpec, lines: tuple[str, ...]) -> tuple[str, ...]:
        """NVIDIA's wheels replace those that the resolver chose, whatever `as_of` says."""
        chosen: dict[str, str] = {}
        for wanted in cuda.plan(spec, versions(lines)).wheels:
            alone = [] if wanted.startswith(cuda.TOOLKIT) else ["--no-deps"]
            answer = compile_as_of(None, *alone, folder=self.folder, requirements=[wanted])
            chosen |= {line_name(line): line for line in answer if line.startswith("nvidia")}
        chosen = {name: line for name, line in chosen.items() if not spec.pin(name)}
        return (*(line for line in lines if line_name(line) not in chosen), *chosen.values())

    def _distribution(self, pin: Pin) -> Requirement:
        name = pin.name
        if name == "tensorflow" and pin.version:
            name = tensorflow.distribution(pin.version, self.device)
        elif name == "tensorflow" and str(pin.source).endswith(".whl"):
            name = PurePath(str(pin.source)).name.partition("-")[0]  # such as tensorflow_cpu
        elif pin.version == "nightly":
            name += "-nightly"
        requirement = Requirement(name)
        requirement.extras |= set(pin.extras)
        return requirement

    def _explicit_date(self, spec: EnvironmentSpec) -> datetime | None:
        if spec.as_of in (None, "today"):
            return self.now if spec.as_of else None
        return min(self.now, datetime.combine(date.fromisoformat(str(spec.as_of)), time.max, UTC))

    def _release(self, spec: EnvironmentSpec, pin: Pin) -> Release | None:
        if pin.version:
            wanted = self._distribution(pin).name + specifier(pin.version)
        elif (version := LockedPackage.parse(pin.requirement or "").version) and "*" not in version:
            wanted = f"{pin.name}=={version}"
        else:
            return None
        cutoff = self._explicit_date(spec) or self.now
        python = wanted_python(spec) or OWN_VERSION
        return find_release(wanted, python, cutoff, self.folder, any_python=pin.version == "latest")

    def _as_of(self, spec: EnvironmentSpec, family: Sequence[EnvironmentSpec]) -> datetime | None:
        if spec.as_of:
            return self._explicit_date(spec)
        if spec.requirements:  # it gets what its owner's own install would
            return self.now
        dates = []
        for sibling in family:
            for pin in sibling.pins:
                if pin.source or pin.version in MOVING_VERSIONS or "://" in (pin.requirement or ""):
                    return self.now
                # A sibling that does not exist fails by itself, when its turn comes.
                with contextlib.suppress(*([] if sibling is spec else [UnavailableError])):
                    release = self._release(sibling, pin)
                    dates += [release.date] if release and release.date else []
        return min(max(dates) + SETTLING_TIME, self.now) if dates else self.now

    def _line(self, spec: EnvironmentSpec, pin: Pin) -> str:
        if pin.requirement:
            return pin.requirement
        package = self._distribution(pin)
        if release := self._release(spec, pin):
            return f"{package}=={release.version}"
        source = pin.source.resolve().as_uri() if isinstance(pin.source, Path) else pin.source
        return f"{package} @ {source}"

    def _compile(
        self,
        spec: EnvironmentSpec,
        python: Path,
        as_of: datetime | None,
        *,
        plain_tensorflow: bool = False,
    ) -> tuple[str, ...]:
        lines = [self._line(spec, pin) for pin in spec.pins]
        if framework_named(spec.backend).brings_cuda and not spec.requirements:
            lines += [] if spec.pin("keras") else ["keras"]
            lines += framework_named(spec.backend).requirements(self.device)
        if plain_tensorflow:
            lines = [re.sub(r"^tensorflow-cpu\b", "tensorflow", line) for line in lines]
        arguments: list[str | Path] = ["--python", python]
        if spec.requirements:
            arguments += [spec.requirements, "--emit-index-url", "--emit-find-links"]
        twins = stand_ins(map(line_name, lines))
        return compile_as_of(
            as_of, *arguments, folder=self.folder, requirements=lines, excluded=twins
        )


def is_exact(version: str) -> bool:
    if not version[0].isdigit():
        return False
    parsed = Version(version)
    return len(parsed.release) > 2 or parsed.public != parsed.base_version or bool(parsed.local)


def specifier(version: str) -> str:
    """A version of one or two parts stands for its newest patch."""
    if not version[0].isdigit():
        return ""
    return f"=={version}" if is_exact(version) else f"=={version}.*"


@functools.cache
def find_release(
    requirement: str, python: str, cutoff: datetime, folder: Path, *, any_python: bool
) -> Release:
    """Asks uv, so that the user's indexes and credentials apply.

    With `any_python`, later Pythons' releases count too. That makes `latest` the latest, and not
    the last that happens to suit this Python.
    """
    answer = compile_as_of(
        cutoff,
        *("--no-deps", "--format=pylock.toml", f"--python-version={python}"),
        *(["--universal"] if any_python else []),
        folder=folder,
        requirements=[requirement],
    )
    package = max(
        tomllib.loads("\n".join(answer))["packages"], key=lambda row: Version(row["version"])
    )
    files = [*package.get("wheels", []), package.get("sdist", {})]
    dates = [file["upload-time"] for file in files if "upload-time" in file]
    return Release(package["version"], min(dates, default=None))


def stand_ins(names: Iterable[str]) -> list[str]:
    """Packages that a dependency may ask for, but whose module a pinned one already provides."""
    twins = {
        "keras": "keras-nightly",
        "keras-nightly": "keras",
        "tf-nightly": "tensorflow",
        "tensorflow-gpu": "tensorflow",
    }
    return [twins[name] for name in names if name in twins]


def versions(lines: Sequence[str]) -> dict[str, str]:
    """Of each package in a lock. It is empty for one from a source."""
    return {each.name: each.version for each in map(LockedPackage.parse, lines) if each.name}


def line_name(line: str) -> str:
    return LockedPackage.parse(line).name
