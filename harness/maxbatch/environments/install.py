"""Fills a folder with an environment, and finds what a Python really has installed."""

import contextlib
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from maxbatch import paths
from maxbatch.environments import pytorch
from maxbatch.environments.cache import Build, Manifest
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.locked import LockedPackage, local_path
from maxbatch.environments.uv import uv


@dataclass(frozen=True)
class Inventory:
    python: str
    packages: dict[str, str]
    files: str
    path: list[str]


def take_inventory(python: Path) -> Inventory:
    home = {"HOME": os.environ.get("HOME", "/"), "PATH": os.environ.get("PATH", os.defpath)}
    failure = "Its interpreter does not answer as Python 3.6 or later would."
    answer = run([python, "-B", paths.WORKER / "inventory.py"], variables=home, failure=failure)
    try:
        return Inventory(**json.loads(answer.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise UnavailableError(failure, f"It is {python}.") from None


def install_lock(
    build: Build,
    python: Path,
    lines: Sequence[str],
    folder: Path,
    shared: Collection[str] | None = None,
) -> Manifest:
    """Installs exactly `lines`. With `shared`, it is short-lived, and uv caches only those."""
    uv("venv", "--no-project", "--python", python, build.folder, lock_fds=build.lock_fds)
    packages = [LockedPackage.parse(line) for line in lines]
    # uv would reuse its build of a folder whose pyproject.toml has not changed.
    refresh = ["--refresh"] if any(local_path(each.address, folder) for each in packages) else []
    once = [p.line for p in packages if shared is not None and p.version and p.line not in shared]
    kept = [line for line in lines if line not in once]
    install = "install", "--no-deps", "--exclude-newer=false", f"--python={build.folder}", "-r-"
    uncached = ["--no-cache"]
    for part, flags in ((kept, uncached if build.afresh else refresh), (once, uncached)):
        if part:
            exact = list(map(pytorch.exactly, part))
            uv("pip", *install, *flags, folder=folder, requirements=exact, lock_fds=build.lock_fds)
    return _finish(build, lines, bytecode=shared is None)


def install_project(build: Build, python: Path, project: Path) -> Manifest:
    place = {"UV_PROJECT_ENVIRONMENT": str(build.folder)}
    flags = "--frozen", f"--python={python}", *(["--no-cache"] if build.afresh else [])
    uv("sync", *flags, folder=project, lock_fds=build.lock_fds, variables=place)
    return _finish(build, ())


def _finish(build: Build, lines: Sequence[str], *, bytecode: bool = True) -> Manifest:
    python = build.folder / "bin/python"
    inventory = take_inventory(python)
    check_pins(lines, inventory.packages)
    # cuDNN 8.6 asks for this name, which the wheel lacks, and so would take the host's.
    for file in build.folder.glob("lib/*/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"):
        file.with_name("libnvrtc.so").symlink_to(file.name)
    # Bytecode halves the time that a trial spends importing. uv's compiler fails on Python 3.6.
    if bytecode:
        compileall = ("-Im", "compileall", "-qq", f"-j{min(len(os.sched_getaffinity(0)), 8)}")
        with contextlib.suppress(UnavailableError):  # packages ship files for other Pythons
            run([python, *compileall, build.folder / "lib"], variables={}, lock_fds=build.lock_fds)
    return Manifest(packages=inventory.packages, python=inventory.python)


def check_pins(lines: Sequence[str], packages: dict[str, str]) -> None:
    for pin in (each for each in map(LockedPackage.parse, lines) if each.version):
        found = packages.get(pin.name)
        if found is None or Version(found).public != Version(pin.version).public:
            wanted = f"{pin.name}=={pin.version}"
            raise UnavailableError(f"{wanted} was locked, but {found or 'nothing'} is installed.")
