"""Started by path. Outlives maxbatch by a moment, to end what its trials left however it died.

Standard input has a line for each trial's process group: its number when the trial starts, and that
negated when it has been ended. The argument is the trials' scratch folder, which also marks their
processes, since each inherits it as MAXBATCH_SCRATCH.
"""

import contextlib
import glob
import os
import shutil
import signal
import sys
from typing import Dict, List, Set


def _processes(name: str) -> Dict[int, bytes]:
    found = {}
    for path in glob.glob("/proc/[0-9]*/" + name):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[int(path.split("/")[2])] = file.read()
    return found


def _send(pids: List[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_trees(roots: List[int]) -> None:
    """The roots go last, since a live worker adopts each orphan and so keeps it in view."""
    seen = set(roots)
    while True:
        parents = {p: int(s.rpartition(b")")[2].split()[1]) for p, s in _processes("stat").items()}
        children = [pid for pid, parent in parents.items() if parent in seen and pid not in seen]
        if not children:
            break
        # A stopped process starts no other, and is still the parent of those that it has.
        _send(children, signal.SIGSTOP)
        seen.update(children)
    _send([*seen.difference(roots), *roots], signal.SIGKILL)


def main() -> None:
    groups: Set[int] = set()
    for number in map(int, sys.stdin):
        groups = groups | {number} if number > 0 else groups - {-number}
    mark = os.fsencode("MAXBATCH_SCRATCH=" + sys.argv[1])
    marked = [pid for pid, text in _processes("environ").items() if mark in text.split(b"\0")]
    _send([*groups, *marked], signal.SIGSTOP)
    kill_trees([*groups, *marked])
    _send([-group for group in groups], signal.SIGKILL)
    for listed in glob.glob(glob.escape(sys.argv[1]) + "/*/.shared-memory"):  # see tree_memory.py
        with open(listed, "rb") as file:
            for path in file.read().split(b"\0"):
                with contextlib.suppress(OSError):
                    os.unlink(path)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
