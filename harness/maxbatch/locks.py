"""Locks between processes. The kernel drops them when their last holder dies, however it dies."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from maxbatch import paths


@contextlib.contextmanager
def lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Yield the lock's descriptor; a child that inherits it holds the lock too.

    Without `wait`, raises BlockingIOError when another holds it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def machine_lock(*, alone: bool = False) -> Iterator[None]:
    """Heavy work goes in this block, so that no sweep does any while another times a step."""
    folder = paths.cache() / "locks"
    with contextlib.ExitStack() as stack:
        with lock(folder / "turnstile"):  # or a stream of sharers would never let a timer in
            stack.enter_context(lock(folder / "machine", shared=not alone))
        yield
