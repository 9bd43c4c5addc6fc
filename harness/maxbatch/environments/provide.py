"""The way in: gives each environment of a matrix, ready to run trials."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from maxbatch.environments import cache, tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import index_identity
from maxbatch.environments.install import check_pins, install_lock, install_project
from maxbatch.environments.inventory import Inventory, take_inventory
from maxbatch.environments.memo import resolve_once
from maxbatch.environments.pythons import find_python, wanted_python
from maxbatch.environments.resolve import Resolver
from maxbatch.environments.sources import content_digest, local_path
from maxbatch.environments.uv import uv
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.results.digest import digest, file_digest, private_digest
from maxbatch.results.format import DeviceKind


@dataclass(frozen=True)
class Ready:
    python: Path
    inventory: Inventory
    lock: str
    as_of: datetime | None = None
    files: str = ""  # tells builds apart where the lock cannot

    @property
    def content(self) -> str:
        return digest(self.inventory.python, self.inventory.packages, self.files)

    @property
    def has_tensorflow(self) -> bool:
        return bool(tensorflow.installed(self.inventory.packages))


@contextlib.contextmanager
def provide(
    matrix: Matrix, spec: EnvironmentSpec, device: DeviceKind, now: datetime
) -> Iterator[Ready]:
    """Raises UnavailableError. The environment is safe from pruning until the block ends."""
    if spec.cuda or spec.cudnn or spec.backend not in (None, "tensorflow"):
        raise UnavailableError(
            "This maxbatch cannot install 'cuda', 'cudnn' or a 'backend' other than tensorflow."
        )
    if spec.interpreter:
        inventory = take_inventory(spec.interpreter)
        yield Ready(spec.interpreter, inventory, _frozen(inventory), files=inventory.files)
    elif spec.project:
        yield from _project(spec.project, spec.python)
    else:
        yield from _locked(matrix, spec, Resolver(matrix.folder, device, now))


def _frozen(inventory: Inventory) -> str:
    return "".join(f"{name}=={version}\n" for name, version in sorted(inventory.packages.items()))


def _project(project: Path, version: str | None) -> Iterator[Ready]:
    if version:
        python = find_python(version)
    else:
        python = Path(uv("python", "find", "--system", folder=project).strip()).resolve()
    files = [file_digest(project / name) for name in ("uv.lock", "pyproject.toml")]
    key = private_digest(python, project.resolve(), files)
    build = functools.partial(install_project, python=python, project=project)
    with cache.lease(key, build) as folder:
        inventory = take_inventory(folder / "bin/python")
        yield Ready(folder / "bin/python", inventory, _frozen(inventory), files=key)


def _locked(matrix: Matrix, spec: EnvironmentSpec, resolver: Resolver) -> Iterator[Ready]:
    python = find_python(str(wanted_python(spec)))
    family = [other for other in matrix.environments.values() if other.family == spec.family]
    lock = resolve_once(resolver, spec, family, python)
    described = [_describe(line, matrix.folder) for line in lock.lines if not line.startswith("--")]
    key = private_digest(
        python,
        described,
        index_identity(matrix.folder),
        [line for line in lock.lines if line.startswith("--")],
    )
    build = functools.partial(install_lock, python=python, lines=lock.lines, folder=matrix.folder)
    with cache.lease(key, build) as folder:
        inventory = take_inventory(folder / "bin/python")
        check_pins(lock.lines, inventory.packages)
        # A source's commit or content, without its address, which may hold a password.
        sources = [
            private_digest(line) if line.startswith("-e ") else re.split(r"[@/#]", line)[-1]
            for line in described
            if "://" in line
        ]
        text = "".join(f"{line}\n" for line in described)
        yield Ready(folder / "bin/python", inventory, text, lock.as_of, digest(sources))


def _describe(line: str, folder: Path) -> str:
    """An editable package is followed through the files that trials import from it."""
    path = local_path(line, folder)
    if path is None:
        return line
    if line.startswith("-e "):
        return f"-e {path.as_uri()}"
    name, named, _ = line.partition(" @ ")
    return f"{name + named if named else ''}{path.as_uri()}  # content {content_digest(path)}"
