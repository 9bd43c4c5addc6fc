"""Turns a version as typed into one release, and finds the day that it came out."""

import functools
import tomllib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from maxbatch.environments.uv import compile_as_of


@dataclass(frozen=True)
class Release:
    version: str
    date: datetime | None  # None where the index gives no dates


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


def exact_pin(requirement: str) -> str | None:
    """The version in `name==version`."""
    specifiers = list(Requirement(requirement).specifier)
    exact = [s.version for s in specifiers if s.operator == "==" and "*" not in s.version]
    return exact[0] if exact else None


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
    package = max(tomllib.loads(answer)["packages"], key=lambda row: Version(row["version"]))
    files = [*package.get("wheels", []), package.get("sdist", {})]
    dates = [file["upload-time"] for file in files if "upload-time" in file]
    return Release(package["version"], min(dates, default=None))
