"""This process's anonymous memory. File pages are left out: they come and go with the cache."""

import contextlib
from typing import Dict


def _status() -> Dict[str, int]:
    with open("/proc/self/status", "rb") as lines:
        rows = [line.split() for line in lines if line.endswith(b" kB\n")]
    return {row[0].decode().rstrip(":"): int(row[1]) * 1024 for row in rows}


def current() -> int:
    status = _status()
    return status["RssAnon"] + status["RssShmem"] + status["VmSwap"]


def restart() -> int:
    """Forget the high-water mark, and return the level from which to count."""
    # Where the kernel refuses, the mark keeps the imports' own peak: a floor, and a low one.
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")
    return current()


def high_water() -> int:
    status = _status()
    return max(status["VmHWM"] - status["RssFile"], current())
