"""Starts a worker: in a new interpreter, or forked from one that has imported TensorFlow."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from maxbatch import paths
from maxbatch.errors import StoppedError
from maxbatch.reaper import reaper

IMPORT_SECONDS = 120
SWITCH = "MAXBATCH_FORK"  # set to 0, it gives every trial a new interpreter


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

    def launch(self, pipes: WorkerPipes, scratch: str) -> Child:
        streams = {"stdin": pipes.question, "stdout": pipes.log, "stderr": pipes.log}
        return self.start(scratch, pass_fds=[pipes.channel, *pipes.others], **streams)


def has_exited(pid: int) -> bool:
    """An exited worker is left unreaped, so that its group's number stays ours to kill."""
    return _stat(Path(f"/proc/{pid}"))[0] in b"ZX"


def idle_at(pids: Iterable[int]) -> int | None:
    """Their processor time in ticks, if every thread is waiting of its own accord."""
    folders = [Path(f"/proc/{pid}") for pid in pids]
    with contextlib.suppress(OSError):
        if all(
            _stat(thread)[0] == b"S" for each in folders for thread in (each / "task").iterdir()
        ):
            return sum(int(ticks) for each in folders for ticks in _stat(each)[11:13])
    return None


def _stat(folder: Path) -> list[bytes]:
    try:
        return (folder / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return [b"X"]


class _Server:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.users = 0
        self._talking = threading.Lock()
        self._usable: bool | None = None
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with theirs:
            line = theirs.fileno()
            self._process = interpreter.start(reaper().scratch, str(line), pass_fds=[line], **quiet)

    def usable(self, stop: threading.Event) -> bool:
        """Where it is not, a new interpreter runs the trial, and shows any error in its log."""
        with self._talking:
            deadline = time.monotonic() + IMPORT_SECONDS
            while self._usable is None:
                if select.select([self._line], [], [], 0.1)[0]:
                    self._usable = self._line.recv(64) == b"true"
                elif stop.is_set():
                    raise StoppedError
                elif time.monotonic() > deadline:
                    self._usable = False
            if not self._usable:
                self.close()
            return self._process.poll() is None

    def ask(self, order: dict[str, Any], *descriptors: int) -> int:
        with self._talking, contextlib.suppress(ConnectionError):
            socket.send_fds(self._line, [json.dumps(order).encode()], descriptors)
            if answer := self._line.recv(64):
                return int(answer)
        raise RuntimeError("the process that forks trials has ended")

    def launch(self, pipes: WorkerPipes, scratch: str) -> Child:
        return _Forked(self.ask({"scratch": scratch}, *pipes[:3]), self)

    def close(self) -> None:
        self._line.close()
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@dataclass
class _Forked:
    pid: int
    server: _Server

    def wait(self) -> int:
        return self.server.ask({"reap": self.pid})


class Forks:
    """Each server holds an import's worth of memory, so only the last `most` used are kept."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._servers: list[_Server] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def launcher(self, interpreter: Interpreter, stop: threading.Event) -> Iterator[Launch]:
        if os.environ.get(SWITCH) == "0":
            yield interpreter.launch
            return
        with self._lock:
            server = next((s for s in self._servers if s.interpreter == interpreter), None)
            server = server or _Server(interpreter)
            server.users += 1
            self._servers = [server, *(s for s in self._servers if s is not server)]
            for idle in [s for s in self._servers[self._most :] if not s.users]:
                self._servers.remove(idle)
                idle.close()
        try:
            yield server.launch if server.usable(stop) else interpreter.launch
        finally:
            with self._lock:
                server.users -= 1

    def drop(self, python: Path) -> None:
        """Ends the idle servers of a Python whose environment is about to be removed."""
        with self._lock:
            idle = [s for s in self._servers if s.interpreter.python == python and not s.users]
            for server in idle:
                self._servers.remove(server)
                server.close()

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
