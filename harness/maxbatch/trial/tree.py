"""A worker and every process under it."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import psutil

from maxbatch.trial.launch import has_exited
from maxbatch.units import MIB

_OWN = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.M)
_FILES = re.compile(rb"^RssFile:\s+(\d+)", re.M)
# Forked processes share pages. These figures count each page once, but cost more to read.
_SHARED = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.M)
_WORTH_SHARING = 16 * MIB


def _read(process: psutil.Process, name: str) -> bytes:
    try:
        return Path(f"/proc/{process.pid}/{name}").read_bytes()
    except OSError:  # it has just ended
        return b""


def _total(fields: re.Pattern[bytes], text: bytes) -> int:
    return 1024 * sum(map(int, fields.findall(text)))


class Tree:
    def __init__(self, pid: int, rescan_seconds: float) -> None:
        self._rescan_seconds = rescan_seconds  # a scan reads every process of the machine
        self._root = psutil.Process(pid)
        self._children: set[psutil.Process] = set()
        self._scanned = 0.0
        self._last = 0
        self.most_file_bytes = 0  # of any one child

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
        processes = [self._root, *self._children]
        statuses = [_read(process, "status") for process in processes]
        files = [_total(_FILES, status) for status in statuses[1:]]
        self.most_file_bytes = max([self.most_file_bytes, *files])
        own = [_total(_OWN, status) for status in statuses]
        last, self._last = self._last, sum(own)
        if sum(own) - max(own) < _WORTH_SHARING:
            return self._last
        self._last = sum(_total(_SHARED, _read(process, "smaps_rollup")) for process in processes)
        # Between vfork and exec a child shows all its parent's pages, so one reading is not enough.
        return max(min(last, self._last), *own)

    def kill(self) -> None:
        """The process group, and those that left it."""
        self.scan()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._root.pid, signal.SIGKILL)
        for child in (self._root, *self._children):  # a new fork has no group of its own yet
            with contextlib.suppress(psutil.Error):
                child.kill()
