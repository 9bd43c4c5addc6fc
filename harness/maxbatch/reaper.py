"""The parent's side of worker/reaper.py, which cleans up after a parent that was killed."""

import functools
import os
import sys
import tempfile
import threading
from dataclasses import dataclass

from maxbatch import paths

_starting = threading.Lock()


@dataclass(frozen=True)
class Reaper:
    scratch: str
    pipe: int

    def adopt(self, group: int) -> None:
        os.write(self.pipe, b"%d\n" % group)

    def forget(self, group: int) -> None:
        self.adopt(-group)


def reaper() -> Reaper:
    """There is one for the life of this process."""
    with _starting:
        return _start()


@functools.cache
def _start() -> Reaper:
    scratch = tempfile.mkdtemp(prefix="maxbatch-")
    listening, pipe = os.pipe()
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-IS", str(paths.WORKER / "reaper.py"), scratch],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, listening, 0)],
        setsid=True,
    )
    os.close(listening)
    return Reaper(scratch, pipe)
