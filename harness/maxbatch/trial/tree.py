"""A worker and every process under it."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import psutil

_RESCAN_SECONDS = 0.1
_OWN = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.M)
# Forked processes share pages. These figures count each page once, but cost more to read.
_SHARED = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.M)


class Tree:
    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._children: set[psutil.Process] = set()
        self._scanned = 0.0

    def _scan(self) -> None:
        self._children = {child for child in self._children if child.is_running()}
        with contextlib.suppress(psutil.Error):
            self._children.update(self._root.children(recursive=True))
        self._scanned = time.monotonic()

    def anonymous_bytes(self) -> int:
        if time.monotonic() - self._scanned > _RESCAN_SECONDS:
            self._scan()
        file, fields = ("smaps_rollup", _SHARED) if self._children else ("status", _OWN)
        kibibytes = 0
        for process in (self._root, *self._children):
            with contextlib.suppress(OSError):  # it has just ended
                text = Path(f"/proc/{process.pid}/{file}").read_bytes()
                kibibytes += sum(map(int, fields.findall(text)))
        return kibibytes * 1024

    def kill(self) -> None:
        """The process group, and those that left it."""
        self._scan()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._root.pid, signal.SIGKILL)
        for child in self._children:
            with contextlib.suppress(psutil.Error):
                child.kill()
