"""The memory of several processes together, and of the files that they keep in shared memory.

The parent imports this too.
"""

import contextlib
import glob
import os
import re
from typing import Dict, Iterable, List, Set

SHARED_FOLDER = "/dev/shm/"
# In a trial's temporary folder: the files that its Pythons have made in shared memory.
SHARED_LIST = ".shared-memory"

_OWN = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+)", re.M)
_OWN_SHARED = re.compile(rb"^RssShmem:\s+(\d+)", re.M)
_FILES = re.compile(rb"^RssFile:\s+(\d+)", re.M)
# Forked processes share pages. These figures count each page once, but cost more to read.
_ONCE = re.compile(rb"^(?:Pss_Anon|SwapPss):\s+(\d+)", re.M)
_ONCE_SHARED = re.compile(rb"^Pss_Shmem:\s+(\d+)", re.M)
_MAPPED = re.compile(rb" (\d+) +/dev/shm/")


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:  # its process has just ended
        return b""


def _total(fields: "re.Pattern[bytes]", texts: Iterable[bytes]) -> int:
    return 1024 * sum(int(found) for text in texts for found in fields.findall(text))


def process_family(pid: int) -> List[int]:
    children = b" ".join(map(_read_file, glob.glob(f"/proc/{pid}/task/*/children"))).split()
    return [pid, *(each for child in children for each in process_family(int(child)))]


def _open_shared(pid: int) -> Dict[str, str]:
    """The name of each open file in shared memory, by the path of its descriptor."""
    found = {}
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[f"/proc/{pid}/fd/{entry}"] = os.readlink(f"/proc/{pid}/fd/{entry}")
    return {path: to for path, to in found.items() if to.startswith((SHARED_FOLDER, "/memfd:"))}


class SharedFiles:
    """Those that a trial made. They take memory whether or not any process has them mapped."""

    def __init__(self, scratch: str) -> None:
        self._list = os.path.join(scratch, SHARED_LIST)
        self._before = set(glob.glob(SHARED_FOLDER + "*") + glob.glob(SHARED_FOLDER + ".*"))
        self._named: Set[str] = set()
        self._listed = 0

    def _is_new(self, path: str) -> bool:
        return "/".join(path.split("/")[:4]) not in self._before

    def size(self, pids: List[int]) -> int:
        held = {k: to for pid in pids for k, to in _open_shared(pid).items() if self._is_new(to)}
        listed = _read_file(self._list).split(b"\0")[:-1]
        self._named.update(held.values(), map(os.fsdecode, listed[self._listed :]))
        self._listed, sizes = len(listed), {}
        for path in [*held, *self._named]:
            try:
                found = os.stat(path)
                sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
            except OSError:
                self._named.discard(path)
        return sum(sizes.values())

    def _in_use(self, pids: Iterable[int]) -> Set[str]:
        """A semaphore is mapped under another name than it has, so this goes by inode."""
        pids = list(pids)
        maps = b"".join(_read_file(f"/proc/{pid}/maps") for pid in pids)
        inodes = set(map(int, _MAPPED.findall(maps)))
        mapped = {entry.path for entry in os.scandir(SHARED_FOLDER) if entry.inode() in inodes}
        return mapped.union(*(_open_shared(pid).values() for pid in pids))

    def remove(self, pids: List[int]) -> None:
        """Call it while the trial's processes are stopped. What any other one uses is spared."""
        self.size(pids)
        if set(glob.glob(SHARED_FOLDER + "*")) - self._before:
            self._named.update(filter(self._is_new, self._in_use(pids)))
        if self._named:
            others = {int(name) for name in os.listdir("/proc") if name.isdigit()} - set(pids)
            for path in self._named - self._in_use(others):
                with contextlib.suppress(OSError):
                    os.unlink(path)


class TreeMemory:
    """Each page counts once, as soon as the other processes have `worth_sharing` bytes."""

    def __init__(self, scratch: str, worth_sharing: int) -> None:
        self.shared = SharedFiles(scratch)
        self.most_file_bytes: Dict[int, int] = {}  # by process
        self._worth_sharing, self._last = worth_sharing, 0

    def read(self, pids: List[int]) -> int:
        statuses, files = [_read_file(f"/proc/{p}/status") for p in pids], self.shared.size(pids)
        for pid, status in zip(pids, statuses):
            most = max(self.most_file_bytes.get(pid, 0), _total(_FILES, [status]))
            self.most_file_bytes[pid] = most
        own = [_total(_OWN, [status]) + _total(_OWN_SHARED, [status]) for status in statuses]
        last = self._last
        if sum(own) - max(own) <= self._worth_sharing:
            self._last = _total(_OWN, statuses) + max(_total(_OWN_SHARED, statuses), files)
            return self._last
        rollups = [_read_file(f"/proc/{pid}/smaps_rollup") for pid in pids]
        self._last = _total(_ONCE, rollups) + max(_total(_ONCE_SHARED, rollups), files)
        # Between vfork and exec a child shows all its parent's pages, so one reading is not enough.
        return max(min(last, self._last), *own)
