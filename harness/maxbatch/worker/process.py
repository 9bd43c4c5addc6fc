"""This process as the kernel sees it: its memory, its libraries and its life.

Memory is anonymous memory. File pages are left out, since they come and go with the cache.
"""

import contextlib
import ctypes
import os
import re
import signal
from typing import Dict, List

from .reaper import kill_trees

# The kernel may take file pages back at any time, so the most ever seen is what to leave out.
_most_file_bytes = [0]


def _status(pid: str = "self") -> Dict[str, int]:
    with open(f"/proc/{pid}/status", "rb") as lines:
        rows = [line.split() for line in lines if line.endswith(b" kB\n")]
    status = {row[0].decode().rstrip(":"): int(row[1]) * 1024 for row in rows}
    _most_file_bytes[0] = max(_most_file_bytes[0], status["RssFile"])
    return status


def resident_bytes(pid: str = "self") -> int:
    status = _status(pid)
    return status["RssAnon"] + status["RssShmem"] + status["VmSwap"]


def restart_high_water() -> int:
    """Forget the high-water mark, and return the level from which to count."""
    # Where the kernel refuses, the mark keeps the imports' own peak: a floor, and a low one.
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")
    _most_file_bytes[0] = 0
    return resident_bytes()


def resident_high_water() -> int:
    mark = _status()["VmHWM"]
    return max(mark - _most_file_bytes[0], resident_bytes())


_CUDA = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nccl|nvrtc|nvJitLink|nvshmem)"
    r"[\w-]*\.so"
)


def loaded_libraries() -> List[str]:
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.split(None, 5)[-1].rstrip(b"\n")) for line in maps}
    return sorted(path for path in paths if _CUDA.match(os.path.basename(path)))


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
