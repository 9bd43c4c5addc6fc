"""From what an environment asks for to a lock of every package."""

import contextlib
import functools
import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path, PurePath

from packaging.requirements import Requirement
from packaging.version import Version

from maxbatch.device.nvml import Card
from maxbatch.environments import cuda, pytorch, tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file import Declared
from maxbatch.environments.locked import LockedPackage
from maxbatch.environments.pythons import OWN_VERSION, wanted_python
from maxbatch.environments.releases import Index
from maxbatch.environments.uv import compile_as_of
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec, Pin
from maxbatch.matrix.values import MOVING_VERSIONS
from maxbatch.results.format import DeviceKind

# Long enough for a release's companions to come out, too short for them to move on.
SETTLING_TIME = timedelta(days=7)

Solve = Callable[[list[str]], tuple[str, ...]]


@dataclass(frozen=True)
class Lock:
    lines: tuple[str, ...]  # of a requirements file
    as_of: datetime | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resolver:
    folder: Path
    device: DeviceKind
    now: datetime
    card: Card | None = None
    file: Declared = field(default_factory=Declared)
    pinned_at: datetime | None = None  # when that file's newest pin came out

    def resolve(
        self, spec: EnvironmentSpec, family: Sequence[EnvironmentSpec], python: Path
    ) -> Lock:
        """Locks `spec`. It shares one date with `family`, all that its entry expanded to."""
        as_of, notes = self._as_of(spec, family), self.file.notes()
        wanted = [line for pin in spec.pins for line in self._line(spec, pin).split("\n")]
        if framework_named(spec.backend).brings_cuda and not spec.requirements:
            wanted += [] if spec.pin("keras") else ["keras"]
            wanted += framework_named(spec.backend).requirements(self.device)
        for pin in (pin for pin in spec.pins if pin.version):
            wanted += framework_named(pin.name).requirements(self.device)
        as_of, solve, lines = self._first_that_works(spec, python, as_of, wanted, notes)
        if len(tensorflow.installed(map(line_name, lines))) > 1 and self.device == "cpu":
            # A package asked for `tensorflow`, whose files would overwrite `tensorflow-cpu`'s.
            wanted = [re.sub(r"^tensorflow-cpu\b", "tensorflow", line) for line in wanted]
            lines = solve(wanted)
        if len(twins := tensorflow.installed(map(line_name, lines))) > 1:
            raise UnavailableError(f"{' and '.join(twins)} would overwrite each other's files.")
        lines = self._with_pytorch_build(spec, lines, solve, wanted, notes)
        lines = self.with_cuda(spec, lines) if self.device == "gpu" else lines
        return Lock(lines, as_of, tuple(notes))

    def _solve(
        self, python: Path, as_of: datetime, overrides: list[str], wanted: list[str]
    ) -> tuple[str, ...]:
        file = self.file
        arguments: list[str | Path] = ["--python", python, *filter(None, [file.for_uv])]
        asked = [*wanted, *([] if file.for_uv else file.lines)]
        if file.for_uv or any(line.startswith("-") for line in asked):
            arguments += ["--emit-index-url", "--emit-find-links"]
        return compile_as_of(
            as_of,
            *arguments,
            folder=self.folder,
            requirements=asked,
            undated=[
                line_name(line)
                for line in asked
                if "+" in versions([line]).get(line_name(line), "")
            ],
            excluded=tensorflow.stand_ins(map(line_name, wanted)),
            constraints=file.constraints,
            overrides=overrides,
        )

    def _first_that_works(
        self,
        spec: EnvironmentSpec,
        python: Path,
        as_of: datetime,
        wanted: list[str],
        notes: list[str],
    ) -> tuple[datetime, Solve, tuple[str, ...]]:
        """A file may ask for something newer than its pins, and conda's need not agree on PyPI."""
        is_dated = self.pinned_at and not spec.as_of and as_of < self.now
        dated = f"What it does not pin is as of {as_of:%Y-%m-%d}, a week after its newest pin."
        first = f"{dated} For the newest, say 'as_of: today'." if is_dated else ""
        ways: list[tuple[datetime, list[str], str]] = [(as_of, [], first)]
        if is_dated:
            ways.append(
                (self.now, [], "It asks for something newer than its pins, so it is as of today.")
            )
        if self.file.is_conda:
            pins = [line for line in self.file.lines if LockedPackage.parse(line).version]
            ways.append((as_of, pins, f"Its pins are kept, though on PyPI they disagree. {dated}"))
        errors = []
        for cutoff, overrides, note in ways:
            solve = functools.partial(self._solve, python, cutoff, overrides)
            try:
                lines = solve(wanted)
            except UnavailableError as error:
                errors.append(error)
            else:
                notes += filter(None, [note])
                return cutoff, solve, lines
        raise errors[bool(is_dated)]  # without the date in its way, uv says it best

    def _with_pytorch_build(
        self,
        spec: EnvironmentSpec,
        lines: tuple[str, ...],
        solve: Solve,
        wanted: list[str],
        notes: list[str],
    ) -> tuple[str, ...]:
        """PyPI has one build, for one CUDA. A CPU is spared it, and an old card gets another."""
        locked, on_gpu = versions(lines), self.device == "gpu"
        asked = [*wanted, *self.file.lines, *self.file.constraints]
        if not locked.get("torch") or any(line_name(x) == "torch" and "+" in x for x in asked):
            return lines
        index = Index(self.folder, tuple(line for line in self.file.lines if line.startswith("-")))
        public = {name: version.partition("+")[0] for name, version in locked.items()}
        tags = ["", *pytorch.OLDER_CUDA] if on_gpu else ["cpu", ""]
        if spec.cuda and on_gpu:
            tags.insert(0, f"cu{''.join(spec.cuda.split('.')[:2])}")
        for tag in tags:
            with contextlib.suppress(UnavailableError):
                is_there = locked["torch"].partition("+")[2] == tag
                more = [] if is_there else pytorch.as_build(index, public, tag)
                built = solve([*wanted, *more]) if more else lines
                if (is_there or more) and (not on_gpu or self._drives(spec, built)):
                    notes += [f"It has PyTorch's {tag} build."] if tag and spec.requirements else []
                    return built
        return lines

    def _drives(self, spec: EnvironmentSpec, lines: tuple[str, ...]) -> bool:
        try:
            cuda.plan(replace(spec, lock=None), versions(lines), self.card)
        except UnavailableError:
            return False
        return True

    def with_cuda(self, spec: EnvironmentSpec, lines: tuple[str, ...]) -> tuple[str, ...]:
        """NVIDIA's wheels replace those that the resolver chose, whatever `as_of` says."""
        chosen: dict[str, str] = {}
        for wanted in cuda.plan(replace(spec, lock=None), versions(lines), self.card).wheels:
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

    def _cutoff(self, spec: EnvironmentSpec) -> datetime:
        """The end of the day that `as_of` names, if that has passed, or else now."""
        if spec.as_of is None or spec.as_of == "today":
            return self.now
        return min(self.now, datetime.combine(date.fromisoformat(spec.as_of), time.max, UTC))

    def _release(self, spec: EnvironmentSpec, pin: Pin) -> tuple[str, datetime | None] | None:
        if pin.version:
            wanted = self._distribution(pin).name + pin.specifier.partition("+")[0]
        elif (version := LockedPackage.parse(pin.requirement or "").version) and "*" not in version:
            wanted = f"{pin.name}=={version}"
        else:
            return None
        python, cutoff = wanted_python(spec) or OWN_VERSION, self._cutoff(spec)
        return find_release(wanted, python, cutoff, self.folder, any_python=pin.version == "latest")

    def _as_of(self, spec: EnvironmentSpec, family: Sequence[EnvironmentSpec]) -> datetime:
        if spec.as_of:
            return self._cutoff(spec)
        dates = [self.pinned_at] if self.pinned_at else []
        for sibling in family:
            for pin in sibling.pins:
                if pin.source or pin.version in MOVING_VERSIONS or "://" in (pin.requirement or ""):
                    return self.now
                # A sibling that does not exist fails by itself, when its turn comes.
                with contextlib.suppress(*([] if sibling is spec else [UnavailableError])):
                    _, released = self._release(sibling, pin) or ("", None)
                    dates += [released] if released else []
        return min(max(dates) + SETTLING_TIME, self.now) if dates else self.now

    def _line(self, spec: EnvironmentSpec, pin: Pin) -> str:
        if pin.requirement:
            return pin.requirement
        package = self._distribution(pin)
        if "+" in (pin.version or ""):  # it may be on none but PyTorch's own pages
            return "\n".join(pytorch.installable(Index(self.folder), [f"{package}=={pin.version}"]))
        if release := self._release(spec, pin):
            return f"{package}=={release[0].partition('+')[0]}"
        source = pin.source.resolve().as_uri() if isinstance(pin.source, Path) else pin.source
        return f"{package} @ {source}"


@functools.cache
def find_release(
    requirement: str, python: str, cutoff: datetime, folder: Path, *, any_python: bool
) -> tuple[str, datetime | None]:
    """The newest version that suits, and any date. uv is asked, so the user's indexes apply.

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
    packages = tomllib.loads("\n".join(answer))["packages"]
    package = max(packages, key=lambda row: Version(row["version"]))
    files = [*package.get("wheels", []), package.get("sdist", {})]
    dates = [file["upload-time"] for file in files if "upload-time" in file]
    return package["version"], min(dates, default=None)


def versions(lines: Sequence[str]) -> dict[str, str]:
    """The version of each package in a lock, which is empty for one from a source."""
    return {each.name: each.version for each in map(LockedPackage.parse, lines) if each.name}


def line_name(line: str) -> str:
    return LockedPackage.parse(line).name
