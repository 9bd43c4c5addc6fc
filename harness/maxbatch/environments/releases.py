"""What the index says of a pin: when it came out, and which Pythons it runs on here."""

import contextlib
import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, ValidationError

from maxbatch import paths
from maxbatch.environments.indexes import index_identity
from maxbatch.environments.listing import Listing
from maxbatch.locks import lock
from maxbatch.results.digest import private_digest
from maxbatch.results.store import write_whole

# The year in which most packages came to have wheels for each.
PYTHONS = {"3.6": 2017, "3.7": 2019, "3.8": 2020, "3.9": 2021, "3.10": 2022, "3.11": 2023}
PYTHONS |= {"3.12": 2024, "3.13": 2025, "3.14": 2026}
LISTINGS_AT_ONCE = 8


class Release(BaseModel):
    is_listed: bool = False  # the package is, at any version
    version: str = ""  # the newest that suits, if any
    date: datetime | None = None
    is_for_linux: bool = False
    pythons: list[str] = []  # those for which it has a wheel, or failing any, that it allows


def resolutions_folder() -> Path:
    return paths.cache() / "resolutions"


@dataclass(frozen=True)
class Index:
    folder: Path
    options: tuple[str, ...] = ()  # lines of a requirements file, which may name more indexes

    def newest_of(self, requirements: Sequence[Requirement]) -> list[Release]:
        """An exact pin is looked up once and for all."""
        identity = index_identity(self.folder), self.options
        files = [
            resolutions_folder() / f"{private_digest(identity, str(r))}.json" for r in requirements
        ]
        found: dict[Path, Release] = {}
        for file in files:
            with contextlib.suppress(OSError, ValidationError):
                found[file] = Release.model_validate_json(file.read_bytes())
        if due := {f: r for f, r in zip(files, requirements, strict=True) if f not in found}:
            with (
                Listing(self.folder, self.options) as listing,
                ThreadPoolExecutor(LISTINGS_AT_ONCE) as threads,
            ):
                releases = threads.map(
                    lambda each: _newest(each, listing.files(each.name)), due.values()
                )
                found |= zip(due, releases, strict=True)
        for file, requirement in due.items():
            if str(requirement.specifier) == f"=={found[file].version}":
                with lock(resolutions_folder() / ".lock"):
                    write_whole(file, found[file].model_dump_json())
        return [found[file] for file in files]


def _newest(requirement: Requirement, files: dict[str, list[Any]]) -> Release:
    """As in pip, a release that was yanked is taken only where nothing else suits."""
    suited = list(requirement.specifier.filter(files))
    standing = [each for each in suited if not all(link.is_yanked for link in files[each])]
    if not suited:
        return Release(is_listed=bool(files))
    public = max(Version(Version(each).public) for each in standing or suited)
    builds = [each for each in suited if Version(Version(each).public) == public]
    links = [link for each in builds for link in files[each]]
    wheels = [link for link in links if link.is_wheel]
    here = [
        (w, tag) for w in wheels for tag in parse_wheel_filename(w.filename)[3] if _is_here(tag)
    ]
    sources = [(link, None) for link in links if not link.is_wheel]
    return Release(
        is_listed=True,
        version=min(builds, key=len),
        date=min((link.upload_time for link in links if link.upload_time), default=None),
        is_for_linux=bool(here or sources),
        pythons=[each for each in PYTHONS if any(_runs_on(each, *row) for row in here or sources)],
    )


def _is_here(tag: Tag) -> bool:
    is_linux = "linux" in tag.platform and "musl" not in tag.platform
    return tag.platform == "any" or (is_linux and tag.platform.endswith(platform.machine()))


def _runs_on(python: str, link: Any, tag: Tag | None) -> bool:
    with contextlib.suppress(InvalidSpecifier):
        if f"{python}.99" not in SpecifierSet(link.requires_python or ""):
            return False
    if tag is None or tag.interpreter == "py3":
        return True
    if not tag.interpreter.startswith(("cp3", "py3")) or not tag.interpreter[3:].isdigit():
        return False
    built, minor = int(tag.interpreter[3:]), int(python.partition(".")[2])
    return built == minor or (built < minor and (tag.abi == "abi3" or tag.interpreter[:2] == "py"))
