"""Keeps interpreters that have imported TensorFlow, and forks workers from them."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maxbatch.errors import StoppedError
from maxbatch.reaper import reaper
from maxbatch.trial.launch import Child, Interpreter, Launch, WorkerPipes

IMPORT_SECONDS = 120
# Set to 0, gives every trial a new interpreter.
SWITCH = "MAXBATCH_FORK"


class _Server:
    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.users = 0
        self._talking = threading.Lock()
        self._usable: bool | None = None
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = interpreter.start(
                reaper().scratch,
                str(theirs.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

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

    def launch(self, ends: WorkerPipes, scratch: str) -> Child:
        return _Forked(self.ask({"scratch": scratch}, ends.question, ends.log, ends.channel), self)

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
            for server in [
                s for s in self._servers if s.interpreter.python == python and not s.users
            ]:
                self._servers.remove(server)
                server.close()

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
