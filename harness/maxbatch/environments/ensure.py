"""Resolves and installs an environment of a matrix, or finds it, ready to run trials."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from maxbatch.device.nvml import Card
from maxbatch.environments import cache, cuda, install, tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import index_identity
from maxbatch.environments.install import Inventory, check_pins, take_inventory
from maxbatch.environments.libraries import Libraries, provide_libraries
from maxbatch.environments.locked import CONTENT, LockedPackage, content_digest, local_path
from maxbatch.environments.pythons import find_python, wanted_python
from maxbatch.environments.pytorch import installable
from maxbatch.environments.releases import Index
from maxbatch.environments.resolution_cache import resolve_once
from maxbatch.environments.resolve import Lock, Resolver, versions
from maxbatch.environments.uv import uv
from maxbatch.environments.wanted import find_wanted
from maxbatch.frameworks import FRAMEWORKS, framework_named
from maxbatch.frameworks.switches import why_no_effect
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.results.digest import digest, file_digest, private_digest
from maxbatch.results.format import DeviceKind


@dataclass(frozen=True)
class InstalledEnvironment:
    python: Path
    inventory: Inventory
    lock: str
    as_of: datetime | None = None
    files: str = ""  # tells builds apart where the lock cannot
    framework: str | None = None
    cuda: Libraries = field(default_factory=Libraries)
    notes: tuple[str, ...] = ()

    @property
    def content(self) -> str:
        return digest(
            self.inventory.python, self.inventory.packages, self.files, *self.cuda.content
        )


@contextmanager
def ensure_environment(
    matrix: Matrix,
    spec: EnvironmentSpec,
    device: DeviceKind,
    now: datetime,
    card: Card | None = None,
    lenders: Sequence[Path] | None = None,
) -> Iterator[InstalledEnvironment]:
    """Yields the environment, safe from pruning until the block ends, or raises UnavailableError.

    With `lenders`, one that the cache lacks is temporary, and borrows their bytecode.
    """
    with ExitStack() as stack:
        folder = spec.place(matrix.folder)
        folder.mkdir(parents=True, exist_ok=True)  # an old commit may lack it
        if spec.interpreter:
            ready = _as_found(spec.interpreter)
        elif spec.project:
            ready = _project(spec.project, spec.python, stack)
        else:
            asked = tensorflow.asked_version(spec) or ""
            if device == "gpu" and re.match(r"\d+\.\d", asked):
                cuda.plan(spec, {"tensorflow": asked}, card)  # refuses before anything is fetched
            spec, python, lock = _lock(matrix, spec, Resolver(folder, device, now, card))
            if device == "gpu":
                cuda.plan(spec, versions(lock.lines), card)  # and before gigabytes are
            ready = _locked(folder, python, lock, lenders, stack)
        ready = _with_framework(spec, ready)
        for key in spec.switches:
            if reason := why_no_effect(
                key, ready.framework or "", ready.inventory.packages, device
            ):
                raise UnavailableError(reason)
        if device == "gpu":
            plan = cuda.plan(spec, ready.inventory.packages, card)
            ready = replace(ready, cuda=provide_libraries(spec, plan, ready.inventory, stack))
        yield ready


def _lock(
    matrix: Matrix, spec: EnvironmentSpec, resolver: Resolver
) -> tuple[EnvironmentSpec, Path, Lock]:
    """Also the environment with what its file adds to it, and its Python."""
    if spec.lock is not None:
        lines = [spec.checkout.with_addresses(x) if spec.checkout else x for x in spec.lock]
        python = find_python(str(wanted_python(spec)))
        return spec, python, Lock(installable(Index(resolver.folder), lines), None)
    wanted = find_wanted(spec, resolver.folder, resolver.device)
    spec, python = wanted.spec, find_python(str(wanted.spec.python))
    family = [each for each in matrix.environments.values() if each.family == spec.family]
    family = [spec if other.name == spec.name else other for other in family]
    resolver = replace(resolver, file=wanted.file, pinned_at=wanted.pinned_at)
    return spec, python, resolve_once(resolver, spec, family, python)


def _with_framework(spec: EnvironmentSpec, ready: InstalledEnvironment) -> InstalledEnvironment:
    """TensorFlow 2.12 brings JAX with it, so TensorFlow goes first where nothing says."""
    present = [
        name
        for name in ("tensorflow", "torch", "jax")
        if FRAMEWORKS[name].version_in(ready.inventory.packages)
    ]
    chosen = spec.framework
    if framework_named(chosen).brings_cuda and chosen not in present:
        raise UnavailableError(f"Its back end is {chosen}, which is not among its packages.")
    if chosen in present or not present:
        return replace(ready, framework=chosen if chosen in present else None)
    notes = ready.notes
    if len(present) > 1 and "torch" in present:
        label, other = FRAMEWORKS[present[0]].label, present[1]
        notes += (
            f"It has {other} too, but {label} is measured. To change that, say 'backend: {other}'.",
        )
    return replace(ready, framework=present[0], notes=notes)


def _as_found(python: Path, files: str = "") -> InstalledEnvironment:
    inventory = take_inventory(python)
    lock = "".join(f"{name}=={version}\n" for name, version in sorted(inventory.packages.items()))
    return InstalledEnvironment(python, inventory, lock, files=files or inventory.files)


def _project(project: Path, version: str | None, leases: ExitStack) -> InstalledEnvironment:
    if version:
        python = find_python(version)
    else:
        python = Path(uv("python", "find", "--system", folder=project).strip()).resolve()
    files = [file_digest(project / name) for name in ("uv.lock", "pyproject.toml")]
    key = private_digest(python, project.resolve(), files)
    build = functools.partial(install.install_project, python=python, project=project)
    return _as_found(leases.enter_context(cache.lease(key, build)) / "bin/python", key)


def _locked(
    folder: Path, python: Path, lock: Lock, lenders: Sequence[Path] | None, leases: ExitStack
) -> InstalledEnvironment:
    options = [line for line in lock.lines if line.startswith("--")]
    described = [_describe(line, folder) for line in lock.lines if line not in options]
    key = private_digest(python, described, index_identity(folder), options)
    build = functools.partial(install.install_lock, python=python, lines=lock.lines, folder=folder)
    if lenders is not None and not cache.has(key):
        key, build = f"{key}-once", functools.partial(build, lenders=lenders)
        leases.callback(cache.remove, key)
    python = leases.enter_context(cache.lease(key, build)) / "bin/python"
    inventory = take_inventory(python)
    check_pins(lock.lines, inventory.packages)
    # A source's commit or content, without its address, which may hold a password.
    sources = [
        private_digest(line) if line.startswith("-e ") else re.split(r"[@/#]", line)[-1]
        for line in described
        if LockedPackage.parse(line).address
    ]
    text = "".join(f"{line}\n" for line in described)
    return InstalledEnvironment(
        python, inventory, text, lock.as_of, digest(sources), notes=lock.notes
    )


def _describe(line: str, folder: Path) -> str:
    """The line with a local source's content. An editable one is known by what trials import."""
    package = LockedPackage.parse(line)
    if not (path := local_path(package.address, folder)):
        return line
    if line.startswith("-e "):
        return f"-e {path.as_uri()}"
    return f"{line.removesuffix(package.address)}{path.as_uri()}{CONTENT}{content_digest(path)}"
