"""The lines of a lock, and the packages on this disk that they name."""

import os
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from maxbatch.results.digest import digest, file_digest
from maxbatch.results.store import RESULTS

CONTENT = "  # content "
# Building a package, or sweeping in its folder, must not make it look changed.
_BY_PRODUCTS = re.compile(r"\..*|__pycache__|.*\.egg-info")
_TOP_BY_PRODUCTS = ("build", "dist")


@dataclass(frozen=True)
class LockedPackage:
    line: str  # as uv takes it
    name: str = ""  # none for an option, or for a folder that is given by its path alone
    version: str = ""  # none for a package from a source
    address: str = ""  # the folder, wheel or URL of a package from a source
    content: str = ""  # the digest of a source on this disk

    @classmethod
    def parse(cls, text: str) -> "LockedPackage":
        line, _, content = text.partition(CONTENT)
        name, named, address = line.removeprefix("-e ").rpartition(" @ ")
        try:
            requirement = Requirement(name if named else line)
        except InvalidRequirement:
            return cls(line, address="" if line.startswith("--") else address, content=content)
        pins = [each.version for each in requirement.specifier if each.operator == "=="]
        name = canonicalize_name(requirement.name)
        return cls(line, name, "".join(pins[:1]), address if named else "", content)


def parse_lock(lock: str) -> list[LockedPackage]:
    return [LockedPackage.parse(line) for line in lock.splitlines()]


def local_path(address: str, folder: Path) -> Path | None:
    """The file or folder at a locked package's address, if it is on this disk."""
    if address.startswith("file://"):
        return Path(urllib.parse.unquote(urllib.parse.urlsplit(address).path))
    if address.startswith((".", "/")):
        return Path(os.path.normpath(folder / re.sub(r"\[.*\]$", "", address)))
    return None


def content_digest(path: Path) -> str:
    """A package on disk is known by this, since the version that it reports seldom changes."""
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
