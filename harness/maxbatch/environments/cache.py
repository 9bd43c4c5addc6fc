"""Built environments, kept under the digest of what they contain.

A folder counts only once it has its manifest, which is written last. Builders take one lock and
users share another, so a build happens once and nothing in use is pruned.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from maxbatch import paths
from maxbatch.locks import lock, machine_lock
from maxbatch.results.store import write_whole

MANIFEST = "maxbatch.json"


@dataclass(frozen=True)
class Entry:
    folder: Path
    complete: bool
    python: str
    packages: dict[str, str]
    last_used: datetime

    def size(self) -> int:
        return sum(
            Path(folder, name).lstat().st_size
            for folder, _, names in os.walk(self.folder)
            for name in names
        )


def _root() -> Path:
    return paths.cache() / "environments"


def _lock_file(key: str, purpose: str) -> Path:
    return paths.cache() / "locks" / f"{key}.{purpose}"


@contextlib.contextmanager
def lease(
    key: str, build: Callable[[Path, int], dict[str, object]], needs: str = "bin/python"
) -> Iterator[Path]:
    """Yield the environment's folder. `build` fills it, given a lock, and returns its manifest."""
    folder = _root() / key
    with lock(_lock_file(key, "use"), shared=True):
        with lock(_lock_file(key, "build")) as lock_fd:
            if not ((folder / MANIFEST).exists() and (folder / needs).exists()):
                _delete(folder)
                try:
                    with machine_lock():
                        write_whole(folder / MANIFEST, json.dumps(build(folder, lock_fd)))
                except Exception:
                    _delete(folder)
                    raise
            (folder / MANIFEST).touch()
        yield folder


def has(key: str) -> bool:
    return (_root() / key / MANIFEST).exists()


def entries() -> list[Entry]:
    found = []
    for folder in _root().glob("*"):
        manifest = folder / MANIFEST
        with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
            complete = manifest.exists()
            data = json.loads(manifest.read_bytes()) if complete else {}
            used = datetime.fromtimestamp((manifest if complete else folder).stat().st_mtime, UTC)
            python, packages = data.get("python", ""), data.get("packages", {})
            found.append(Entry(folder, complete, python, packages, used))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def remove(key: str) -> bool:
    """False when a sweep is using it."""
    try:
        with lock(_lock_file(key, "use"), wait=False), lock(_lock_file(key, "build"), wait=False):
            _delete(_root() / key)
    except BlockingIOError:
        return False
    return True


def _delete(folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)  # first, so that half a folder never counts
    shutil.rmtree(folder, ignore_errors=True)
