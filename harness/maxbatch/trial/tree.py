"""A worker and every process under it."""

import contextlib
import os
import signal
import time

import psutil

from maxbatch.trial.launch import has_exited
from maxbatch.units import MIB
from maxbatch.worker.tree_memory import TreeMemory

_WORTH_SHARING = 16 * MIB


class Tree:
    def __init__(self, pid: int, memory: TreeMemory, rescan_seconds: float) -> None:
        self._rescan_seconds = rescan_seconds  # a scan reads every process of the machine
        self._root, self._memory = psutil.Process(pid), memory
        self._children: set[psutil.Process] = set()
        self._scanned = 0.0

    def scan(self) -> None:
        self._children = {child for child in self._children if child.is_running()}
        with contextlib.suppress(psutil.Error):
            self._children.update(self._root.children(recursive=True))
        self._scanned = time.monotonic()

    def pids(self) -> list[int]:
        processes = self._root, *self._children
        return [each.pid for each in processes if not has_exited(each.pid)]

    def anonymous_bytes(self) -> int:
        if time.monotonic() - self._scanned > self._rescan_seconds:
            self.scan()
        return self._memory.read([each.pid for each in (self._root, *self._children)])

    def most_file_bytes(self) -> tuple[int, int]:
        """That the polls saw in the worker, and in any one child."""
        most = dict(self._memory.most_file_bytes)
        return most.pop(self._root.pid, 0), max(most.values(), default=0)

    def kill(self) -> None:
        """Also takes away their shared memory, which would outlive them."""
        try:
            self._signal(signal.SIGSTOP)
            self._memory.shared.remove(self.pids())
        finally:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        """The process group, and those that left it."""
        self.scan()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._root.pid, number)
        for child in (self._root, *self._children):  # a new fork has no group of its own yet
            with contextlib.suppress(psutil.Error):
                child.send_signal(number)


def tree_memory(scratch: str) -> TreeMemory:
    """Make it before the worker starts, so that it knows what was there already."""
    return TreeMemory(scratch, _WORTH_SHARING)
