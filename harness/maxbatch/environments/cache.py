"""Built environments, kept under the digest of what they contain.

A folder counts only while it has its manifest, which is written last, and every file listed there.
Builders take one lock and users share another, so a build happens once and none in use is pruned.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from maxbatch import paths
from maxbatch.locks import lock, machine_lock
from maxbatch.results.store import write_whole
from maxbatch.worker.protocol import MANIFEST


class Manifest(BaseModel):
    packages: dict[str, str]
    python: str = ""
    sizes: dict[str, int] = {}  # of each file but bytecode


@dataclass(frozen=True)
class Build:
    folder: Path
    lock_fds: tuple[int]
    afresh: bool  # a file was altered, and so was any copy in uv's cache that it was linked to


@dataclass(frozen=True)
class Entry:
    folder: Path
    complete: bool
    python: str
    packages: dict[str, str]
    last_used: datetime

    def size(self) -> int:
        return sum(os.lstat(file).st_size for file in _files(self.folder))


def _files(folder: Path) -> Iterator[str]:
    return (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)


def _sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """The size of each of these files that exists. A link to a removed Python does not."""
    files = ((name, f"{folder}/{name}") for name in names)  # Path is slow for this many
    return {name: os.lstat(file).st_size for name, file in files if os.access(file, os.F_OK)}


def _inspect(folder: Path) -> tuple[Manifest | None, bool]:
    """The manifest, if the folder is still as it was built, and whether any file was altered."""
    try:
        manifest = Manifest.model_validate(json.loads((folder / MANIFEST).read_bytes()))
        found = _sizes(folder, manifest.sizes)
    except (OSError, ValueError):
        return None, False
    whole = found and found == manifest.sizes
    return manifest if whole else None, not found.items() <= manifest.sizes.items()


def _root() -> Path:
    return paths.cache() / "environments"


def _lock_file(key: str, purpose: str) -> Path:
    return paths.cache() / "locks" / f"{key}.{purpose}"


def ensure_built(folder: Path, build: Callable[[Build], Manifest]) -> None:
    """`build` fills the folder, unless it is whole already."""
    with lock(_lock_file(folder.name, "build")) as lock_fd:
        manifest, altered = _inspect(folder)
        if not manifest:
            shutil.rmtree(folder, ignore_errors=True)
            try:
                with machine_lock():
                    manifest = build(Build(folder, (lock_fd,), altered))
                files = (file for file in _files(folder) if not file.endswith(".pyc"))
                manifest.sizes = _sizes(folder, (f.removeprefix(f"{folder}/") for f in files))
                write_whole(folder / MANIFEST, json.dumps(dict(manifest)))
            except Exception:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        (folder / MANIFEST).touch()


@contextlib.contextmanager
def lease(key: str, build: Callable[[Build], Manifest]) -> Iterator[Path]:
    """Yield the environment's folder, which is safe from pruning until the block ends."""
    with lock(_lock_file(key, "use"), shared=True):
        ensure_built(_root() / key, build)
        yield _root() / key


def has(key: str) -> bool:
    return (_root() / key / MANIFEST).exists()


def entries() -> list[Entry]:
    found = []
    for folder in _root().glob("*/"):
        manifest = _inspect(folder)[0]
        held, stamp = (manifest, folder / MANIFEST) if manifest else (Manifest(packages={}), folder)
        with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
            used = datetime.fromtimestamp(stamp.stat().st_mtime, UTC)
            found.append(Entry(folder, bool(manifest), held.python, held.packages, used))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def remove(key: str) -> bool:
    """Removes an environment, unless it is in use, and returns whether it did."""
    try:
        with lock(_lock_file(key, "use"), wait=False), lock(_lock_file(key, "build"), wait=False):
            shutil.rmtree(_root() / key, ignore_errors=True)
    except BlockingIOError:
        return False
    return True
