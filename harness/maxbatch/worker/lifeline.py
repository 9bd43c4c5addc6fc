"""Keeps a trial's processes within the parent's reach."""

import ctypes
import os
import signal

from .reaper import kill_trees

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Call it after `die_with_parent`, whose sudden death would set the adopted loose.

    The worker now ends them before itself. If it is busy in native code, the reaper does so for it.
    """
    signal.signal(signal.SIGRTMAX, lambda *_: kill_trees([os.getpid()]))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGRTMAX)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
