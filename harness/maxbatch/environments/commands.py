"""Runs the programs that build environments."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

TIMEOUT_SECONDS = 3600


class UnavailableError(Exception):
    """An environment cannot be had. The sweep reports the reason and goes on."""


def run(
    arguments: Sequence[str | Path],
    *,
    variables: Mapping[str, str],
    folder: Path | None = None,
    given: str = "",
    hold: Sequence[int] = (),
) -> str:
    """Return the program's output. It inherits the locks in `hold`, in case it outlives us."""
    try:
        done = subprocess.run(
            arguments,
            input=given,
            env=variables,
            cwd=folder,
            pass_fds=hold,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(str(error)) from None
    if done.returncode:
        raise UnavailableError(done.stderr.strip() or f"{arguments[0]} exited {done.returncode}.")
    return done.stdout
