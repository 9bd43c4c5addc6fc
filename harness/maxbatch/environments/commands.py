"""Runs the programs that build environments."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from maxbatch.errors import StoppedError
from maxbatch.reaper import reaper

TIMEOUT_SECONDS = 3600

_thread = threading.local()


class UnavailableError(Exception):
    """An environment cannot be had. The sweep reports the reason and goes on.

    `summary` is published, so it holds only maxbatch's own words, and names of packages and files.
    Whatever another program said, and any address or path, goes in `detail`.
    """

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary}\n{detail}".strip())
        self.summary, self.detail = summary, detail


def stop_on(stop: threading.Event) -> None:
    """Makes this thread's programs end once `stop` is set. Only the main thread sees a Ctrl-C."""
    _thread.stop = stop


def run(
    arguments: Sequence[str | Path],
    *,
    variables: Mapping[str, str],
    folder: Path | None = None,
    given: str = "",
    lock_fds: Sequence[int] = (),
    failure: str = "",
) -> str:
    """Return the program's output. It inherits the locks in `lock_fds`, in case it outlives us."""
    failure = failure or f"{Path(arguments[0]).name} failed."
    try:
        process = subprocess.Popen(
            arguments,
            env={**variables, "MAXBATCH_SCRATCH": reaper().scratch},
            cwd=folder,
            pass_fds=lock_fds,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise UnavailableError(failure, str(error)) from None
    with process:
        try:
            output, errors = _finish(process, given, failure)
        finally:
            process.kill()
    if process.returncode:
        raise UnavailableError(failure, errors.strip() or f"It exited with {process.returncode}.")
    return output


def _finish(process: subprocess.Popen[str], given: str | None, failure: str) -> tuple[str, str]:
    stop, deadline = getattr(_thread, "stop", None), time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if stop and stop.is_set():
            raise StoppedError
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(given, timeout=0.2)
        given = None
    raise UnavailableError(f"{failure} It was still running after {TIMEOUT_SECONDS} s.")
