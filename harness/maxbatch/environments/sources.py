"""Knows a package on disk by its content, since the version that it reports seldom changes."""

import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from maxbatch.results.digest import digest, file_digest
from maxbatch.results.store import RESULTS

# Building a package, or sweeping in its folder, must not make it look changed.
_BY_PRODUCTS = re.compile(r"\..*|__pycache__|.*\.egg-info")
_TOP_BY_PRODUCTS = ("build", "dist")


def local_path(line: str, folder: Path) -> Path | None:
    """The file or folder that a line of a lock installs from, if it is on this disk."""
    address = line.removeprefix("-e ").split(" @ ", 1)[-1]
    if address.startswith("file://"):
        return Path(urllib.parse.unquote(urllib.parse.urlsplit(address).path))
    if address.startswith((".", "/")):
        return Path(os.path.normpath(folder / re.sub(r"\[.*\]$", "", address)))
    return None


def content_digest(path: Path) -> str:
    if path.is_file():
        return digest(file_digest(path))
    return digest([(file.relative_to(path), file_digest(file)) for file in sorted(_files(path))])


def _files(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root):
        folder = Path(name)
        folders[:] = [
            child
            for child in folders
            if not _BY_PRODUCTS.fullmatch(child)
            and not (folder == root and child in _TOP_BY_PRODUCTS)
            and not any((folder / child / mark).exists() for mark in ("pyvenv.cfg", RESULTS))
        ]
        yield from (folder / file for file in files if (folder / file).is_file())
