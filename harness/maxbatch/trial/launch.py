"""Starts a worker in a new interpreter."""

import contextlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from maxbatch import paths
from maxbatch.reaper import reaper


class WorkerPipes(NamedTuple):
    """The descriptors that a worker gets."""

    question: int
    log: int
    channel: int
    others: Sequence[int]


class Child(Protocol):
    pid: int

    def wait(self) -> int: ...


# Given the descriptors and a temporary folder, starts a worker that leads a process group.
Launch = Callable[[WorkerPipes, str], Child]


@dataclass(frozen=True)
class Interpreter:
    python: Path
    folder: Path
    variables: Mapping[str, str]

    def start(self, scratch: str, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.python, paths.WORKER / "__main__.py", *arguments],
            cwd=self.folder,
            env={**self.variables, "TMPDIR": scratch, "MAXBATCH_SCRATCH": reaper().scratch},
            start_new_session=True,
            **streams,
        )

    def launch(self, ends: WorkerPipes, scratch: str) -> Child:
        return self.start(
            scratch,
            stdin=ends.question,
            stdout=ends.log,
            stderr=ends.log,
            pass_fds=[ends.channel, *ends.others],
        )


def has_exited(pid: int) -> bool:
    """An exited worker is left unreaped, so that its group's number stays ours to kill."""
    return _stat(Path(f"/proc/{pid}"))[0] in b"ZX"


def idle_at(pid: int) -> int | None:
    """Its processor time in ticks, if every thread is waiting of its own accord."""
    threads = Path(f"/proc/{pid}/task")
    with contextlib.suppress(OSError):
        if all(_stat(thread)[0] == b"S" for thread in threads.iterdir()):
            return sum(map(int, _stat(threads.parent)[11:13]))
    return None


def _stat(folder: Path) -> list[bytes]:
    try:
        return (folder / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return [b"X"]
