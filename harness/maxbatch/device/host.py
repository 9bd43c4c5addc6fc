"""This machine's processor and main memory."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

# How their names begin, on x86 and then on Arm.
_VECTOR_INSTRUCTIONS = "avx", "amx", "sve", "bf16", "i8mm"
# For cgroups v2 and v1: the mount, the limit, the usage, and the cache that can be given back.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


def processor() -> str:
    found = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return found[1].strip() if found else platform.machine()


def instructions() -> str:
    """The vector instructions, which choose a framework's kernels and so move its peak.

    A virtual machine can give unlike processors one name, such as "AMD EPYC".
    """
    words = Path("/proc/cpuinfo").read_text().split()
    return " ".join(sorted({word for word in words if word.startswith(_VECTOR_INSTRUCTIONS)}))


def cores() -> int:
    return len(os.sched_getaffinity(0))


def system() -> str:
    """The distribution and architecture, without the kernel's build, which can name a host."""
    name = "Linux"
    with contextlib.suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, {platform.machine()}"


def is_wsl() -> bool:
    """Whether the GPU is reached through Windows, from a container or not."""
    return os.path.exists("/dev/dxg")  # noqa: PTH110


def free_memory() -> int:
    """What a new process could take, inside whatever container or job this runs in."""
    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def _cgroup_headroom() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, usage, cached = _CGROUPS[controller]
        for level in (Path(group), *Path(group).parents):
            folder = Path(f"{mount}{level}")
            with contextlib.suppress(OSError, ValueError, KeyError):  # no limit at this level
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / usage).read_text()) - int(stats[cached])
                yield int((folder / limit).read_text()) - used
