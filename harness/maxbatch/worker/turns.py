"""Lets two timed workers take turns step by step, so that both meet the same machine.

A shared processor can change speed by a third from one second to the next. Only the worker whose
turn it is runs. One whose partner has gone, or that never had one, just goes on.
"""

import contextlib
import os

from .protocol import Request


def wait_for_first_turn(request: Request) -> None:
    if request.turns and not request.turns[2]:
        os.read(request.turns[0], 1)


def share_cores(request: Request) -> None:
    """Both choose the same ones, since each core has its own neighbours."""
    if request.turns and request.threads:
        cores = sorted(os.sched_getaffinity(0))[-request.threads :]
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError):  # it has just ended
                os.sched_setaffinity(int(thread), cores)


def swap_turns(request: Request, want_more: bool) -> bool:
    """Hand over and wait. Returns whether the partner wants more turns."""
    if not request.turns:
        return False
    with contextlib.suppress(BrokenPipeError):
        os.write(request.turns[1], b"1" if want_more else b"0")
    return os.read(request.turns[0], 1) == b"1"
