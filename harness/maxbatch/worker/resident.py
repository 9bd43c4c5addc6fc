"""A process's anonymous memory. File pages are left out: they come and go with the cache."""

import contextlib
from typing import Dict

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
