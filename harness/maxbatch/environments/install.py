"""Fills a folder with an environment, and checks that it got what was locked."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.inventory import take_inventory
from maxbatch.environments.sources import local_path
from maxbatch.environments.uv import uv, uv_pip


def install_lock(
    target: Path, held: int, python: Path, lines: Sequence[str], folder: Path
) -> dict[str, object]:
    uv("venv", "--no-project", "--python", python, target, hold=[held])
    # uv would reuse its build of a folder whose pyproject.toml has not changed.
    refresh = ["--refresh"] if any(local_path(line, folder) for line in lines) else []
    uv_pip(
        *["install", "--no-deps", "--exclude-newer=false", f"--python={target}", *refresh, "-r-"],
        folder=folder,
        requirements=lines,
        hold=[held],
    )
    return _finish(target, held, lines)


def install_project(target: Path, held: int, python: Path, project: Path) -> dict[str, object]:
    place = {"UV_PROJECT_ENVIRONMENT": str(target)}
    uv("sync", "--frozen", "--python", python, folder=project, hold=[held], variables=place)
    return _finish(target, held, ())


def _finish(target: Path, held: int, lines: Sequence[str]) -> dict[str, object]:
    python = target / "bin" / "python"
    inventory = take_inventory(python)
    check_pins(lines, inventory.packages)
    # Halves the time that a trial spends importing. uv's own compiler fails on Python 3.6.
    with contextlib.suppress(UnavailableError):  # packages ship files for other Pythons
        compileall = ("-Im", "compileall", "-qq", f"-j{min(len(os.sched_getaffinity(0)), 8)}")
        run([python, *compileall, target / "lib"], variables={}, hold=[held])
    return {"python": inventory.python, "packages": inventory.packages}


def check_pins(lines: Sequence[str], packages: dict[str, str]) -> None:
    for line in lines:
        name, pinned, version = line.partition("==")
        if not pinned or " " in line:
            continue
        found = packages.get(name)
        if found is None or Version(found).public != Version(version).public:
            raise UnavailableError(f"{line} was locked, but {found or 'nothing'} is installed.")
