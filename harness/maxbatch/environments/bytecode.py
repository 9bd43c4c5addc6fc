"""Bytecode halves the time that a trial spends importing."""

import contextlib
import os
from pathlib import Path

from maxbatch.environments import cache
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.inventory import Inventory


def borrow(target: Path, inventory: Inventory) -> None:
    """From the most similar cached environment, for each source that is the very same file.

    uv installs by linking to its cache, so two environments with one wheel share its files.
    """
    alike = [e for e in cache.entries() if e.complete and e.python == inventory.python]
    donor = max(
        alike, key=lambda e: len(e.packages.items() & inventory.packages.items()), default=None
    )
    for folder, _, names in os.walk(donor.folder / "lib") if donor else ():
        if donor and folder.endswith("/__pycache__"):
            _link(folder, folder.replace(str(donor.folder), str(target), 1), names)


def _link(theirs: str, ours: str, names: list[str]) -> None:
    sources = Path(theirs).parent, Path(ours).parent
    for name in names if sources[1].is_dir() else ():
        source = name.partition(".")[0] + ".py"
        with contextlib.suppress(OSError):  # one side lacks it, or it is being pruned
            if (sources[0] / source).samefile(sources[1] / source):
                Path(ours).mkdir(exist_ok=True)
                os.link(f"{theirs}/{name}", f"{ours}/{name}")


def compile_rest(target: Path, lock_fd: int) -> None:
    """uv's own compiler fails on Python 3.6."""
    with contextlib.suppress(UnavailableError):  # packages ship files for other Pythons
        compileall = ("-Im", "compileall", "-qq", f"-j{min(len(os.sched_getaffinity(0)), 8)}")
        run([target / "bin/python", *compileall, target / "lib"], variables={}, lock_fds=[lock_fd])
