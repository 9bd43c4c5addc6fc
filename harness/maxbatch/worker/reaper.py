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
from typing import Set


def main() -> None:
    groups: Set[int] = set()
    for number in map(int, sys.stdin):
        groups = groups | {number} if number > 0 else groups - {-number}
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    mark = os.fsencode("MAXBATCH_SCRATCH=" + sys.argv[1])
    for path in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError), open(path, "rb") as variables:
            if mark in variables.read().split(b"\0"):
                os.kill(int(path.split("/")[2]), signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
