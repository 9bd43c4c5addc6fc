"""This process as the kernel sees it: its memory, its libraries and its life.

Memory is anonymous memory. File pages are left out, since they come and go with the cache.
"""

import contextlib
import ctypes
import mmap
import os
import re
import signal
from typing import Any, Callable, Dict, List

from .reaper import kill_trees

# The kernel may take file pages back at any time, so the most ever seen is what to leave out.
# `earlier` is the high-water mark from before a file was last mapped or let go.
_seen = {"files": 0, "files ever": 0, "earlier": 0}
_WORTH_A_NEW_MARK = 2**20


def _status() -> Dict[str, int]:
    with open("/proc/self/status", "rb") as lines:
        rows = [line.split() for line in lines if line.endswith(b" kB\n")]
    status = {row[0].decode().rstrip(":"): int(row[1]) * 1024 for row in rows}
    for name in ("files", "files ever"):
        _seen[name] = max(_seen[name], status["RssFile"])
    return status


def resident_bytes() -> int:
    status = _status()
    return status["RssAnon"] + status["RssShmem"] + status["VmSwap"]


def most_file_bytes() -> int:
    return _seen["files ever"]


def restart_high_water(earlier: int = 0) -> int:
    """Forget the high-water mark, and return the level from which to count."""
    # Where the kernel refuses, the mark keeps the imports' own peak: a floor, and a low one.
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")
        _seen["files"] = 0
    _seen["earlier"] = earlier
    return resident_bytes()


def resident_high_water() -> int:
    mark = _status()["VmHWM"]
    return max(mark - _seen["files"], resident_bytes(), _seen["earlier"])


def follow_mappings(report: Callable[[int], None]) -> None:
    """The kernel's mark has the pages of a mapped file in it, so it starts again around each."""

    def new_mark(size: int, action: Callable[[], None]) -> None:
        if size < _WORTH_A_NEW_MARK:
            return action()
        mark = resident_high_water()
        report(mark)
        action()
        restart_high_water(mark)

    class MappedFile(mmap.mmap):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            new_mark(len(self), lambda: None)

        def close(self) -> None:
            new_mark(0 if self.closed else len(self), super().close)

        def __exit__(self, *error: Any) -> None:
            self.close()

        def __del__(self) -> None:
            with contextlib.suppress(Exception):  # as when Python is shutting down
                self.close()

    vars(mmap)["mmap"] = MappedFile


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
