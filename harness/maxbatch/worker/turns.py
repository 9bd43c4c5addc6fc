"""Lets two timed workers take turns step by step, so that both meet the same machine.

A shared processor can change speed by a third from one second to the next. Only the worker that
has the baton runs. One whose partner has gone, or that never had one, just goes on.
"""

import contextlib
import os
from typing import Any, Dict, Optional


class TurnPipes:
    def __init__(self, ends: Optional[Dict[str, Any]]) -> None:
        self._ends = ends

    def wait_for_start(self) -> None:
        if self._ends and not self._ends["first"]:
            os.read(self._ends["take"], 1)

    def share_cores(self, count: Optional[int]) -> None:
        """Both choose the same ones, since each core has its own neighbours."""
        if self._ends and count:
            cores = sorted(os.sched_getaffinity(0))[-count:]
            for thread in os.listdir("/proc/self/task"):
                with contextlib.suppress(OSError):  # it has just ended
                    os.sched_setaffinity(int(thread), cores)

    def swap(self, want_more: bool) -> bool:
        """Hand over and wait. Returns whether the partner wants more turns."""
        if not self._ends:
            return False
        with contextlib.suppress(BrokenPipeError):
            os.write(self._ends["give"], b"1" if want_more else b"0")
        return os.read(self._ends["take"], 1) == b"1"
