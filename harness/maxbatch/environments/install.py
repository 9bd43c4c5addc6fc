"""Fills a folder with an environment, and finds what a Python really has installed."""

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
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
    modules: dict[str, list[str]] = field(default_factory=dict)  # the top ones of each package
    compiled: list[str] = field(default_factory=list)  # the packages that have native code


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
    lenders: Sequence[Path] | None = None,
) -> Manifest:
    """Installs exactly `lines`. With `lenders`, it takes their bytecode and compiles none."""
    uv("venv", "--no-project", "--python", python, build.folder, lock_fds=build.lock_fds)
    # uv would reuse its build of a folder whose pyproject.toml has not changed.
    is_local = any(local_path(LockedPackage.parse(line).address, folder) for line in lines)
    flags = ["--no-cache"] if build.afresh else ["--refresh"] if is_local else []
    install = "install", "--no-deps", "--exclude-newer=false", f"--python={build.folder}", "-r-"
    # A bisection installs each nightly TensorFlow once, and would leave 2 GB of each in uv's cache.
    once = [line for line in lines if lenders is not None and line.startswith("tf-nightly")]
    pip = functools.partial(uv, "pip", *install, folder=folder, lock_fds=build.lock_fds)
    if kept := [pytorch.exactly(line) for line in lines if line not in once]:
        pip(*flags, requirements=kept)
    if once:  # uv then unpacks into TMPDIR, and leaves that behind if it is stopped
        pip("--no-cache", requirements=once, variables={"TMPDIR": str(build.folder)})
    _link_bytecode(build.folder, lenders or ())
    return _finish(build, lines, bytecode=lenders is None)


def _link_bytecode(folder: Path, lenders: Sequence[Path]) -> None:
    """Of each package that another environment has too. Python checks it against the source."""
    for record in folder.glob("lib/*/site-packages/*.dist-info/RECORD") if lenders else ():
        site, content = record.parents[1], record.read_text(errors="replace")
        twins = (lender / record.relative_to(folder) for lender in lenders)
        with contextlib.suppress(StopIteration, OSError):  # a lender may be removed meanwhile
            twin = next(each for each in twins if each.exists())
            for part in set(re.findall(r"^(\w[^,]*)/[^/,]+\.py,", content, re.M)):
                theirs, ours = (each / part / "__pycache__" for each in (twin.parents[1], site))
                if theirs.is_dir() and not ours.exists():
                    shutil.copytree(theirs, ours, copy_function=os.link)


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
