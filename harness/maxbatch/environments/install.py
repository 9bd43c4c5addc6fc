"""Fills a folder with an environment, and checks that it got what was locked."""

from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.version import Version

from maxbatch.environments.bytecode import borrow, compile_rest
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.inventory import take_inventory
from maxbatch.environments.sources import local_path
from maxbatch.environments.uv import uv, uv_pip


def install_lock(
    target: Path,
    lock_fd: int,
    python: Path,
    lines: Sequence[str],
    folder: Path,
    shared: Collection[str] | None = None,
) -> dict[str, object]:
    """With `shared`, it is for a trial or two: only those lines are worth keeping in uv's cache."""
    uv("venv", "--no-project", "--python", python, target, lock_fds=[lock_fd])
    # uv would reuse its build of a folder whose pyproject.toml has not changed.
    refresh = ["--refresh"] if any(local_path(line, folder) for line in lines) else []
    once = [line for line in lines if shared is not None and line not in shared and " " not in line]
    for part, flags in (
        ([line for line in lines if line not in once], refresh),
        (once, ["--no-cache"]),
    ):
        if part:
            arguments = "install", "--no-deps", "--exclude-newer=false", f"--python={target}"
            uv_pip(*arguments, *flags, "-r-", folder=folder, requirements=part, lock_fds=[lock_fd])
    return _finish(target, lock_fd, lines, bytecode=shared is None)


def install_project(target: Path, lock_fd: int, python: Path, project: Path) -> dict[str, object]:
    place = {"UV_PROJECT_ENVIRONMENT": str(target)}
    uv("sync", "--frozen", "--python", python, folder=project, lock_fds=[lock_fd], variables=place)
    return _finish(target, lock_fd, ())


def _finish(
    target: Path, lock_fd: int, lines: Sequence[str], *, bytecode: bool = True
) -> dict[str, object]:
    python = target / "bin" / "python"
    inventory = take_inventory(python)
    check_pins(lines, inventory.packages)
    # cuDNN 8.6 asks for this name, which the wheel lacks, and so would take the host's.
    for file in target.glob("lib/*/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"):
        file.with_name("libnvrtc.so").symlink_to(file.name)
    borrow(target, inventory)
    if bytecode:
        compile_rest(target, lock_fd)
    return {"python": inventory.python, "packages": inventory.packages}


def check_pins(lines: Sequence[str], packages: dict[str, str]) -> None:
    for line in lines:
        name, pinned, version = line.partition("==")
        if not pinned or " " in line:
            continue
        found = packages.get(name)
        if found is None or Version(found).public != Version(version).public:
            raise UnavailableError(f"{line} was locked, but {found or 'nothing'} is installed.")
