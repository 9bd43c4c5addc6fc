"""Who else is on a card."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

import psutil

from maxbatch.device import nvml
from maxbatch.errors import StoppedError, UserError
from maxbatch.units import MIB, show_bytes

POLL_SECONDS = 0.5
# Where processes are hidden, this much gone from the card after a trial is taken for a newcomer.
_NOTICEABLE = 256 * MIB


def describe(uuid: str) -> str:
    users = sorted(nvml.users(uuid).items(), key=lambda user: -user[1])
    named = [f"{_name(pid)} holds {show_bytes(held) if held else 'some'}" for pid, held in users]
    return "; ".join(named[:5]) or "the driver names no process, as is usual in a container"


def _name(pid: int) -> str:
    try:
        process = psutil.Process(pid)
        kernel = any("kernel_launcher" in word or "ipykernel" in word for word in process.cmdline())
        if kernel and process in psutil.Process().parents():
            return (
                f"this notebook's own kernel (process {pid}; restart it, and import no framework)"
            )
        return f"{process.name()} (process {pid})"
    except psutil.Error:
        return f"process {pid}"


def wait_for_room(
    card: nvml.Card, need: int, seconds: float, say: Callable[[str], None], stop: threading.Event
) -> None:
    deadline, said = time.monotonic() + seconds, False
    while (free := nvml.free_bytes(card.uuid)) < need:
        state = (
            f"The {card.name} has {show_bytes(free)} free, and the budget needs "
            f"{show_bytes(need)}: {describe(card.uuid)}."
        )
        if time.monotonic() >= deadline:
            raise UserError(f"{state} Free it, lower 'memory', or raise --wait.")
        if not said and time.monotonic() > deadline - seconds + 2:  # a dead trial's memory lingers
            say(f"{state} Waiting up to {seconds:g} s.")
            said = True
        if stop.wait(POLL_SECONDS):
            raise StoppedError


@contextlib.contextmanager
def watch_other_processes(
    uuid: str, *, several: bool
) -> Iterator[tuple[Callable[[], None], set[str]]]:
    """Yields a function to call often, and a set that after the block names each stranger.

    With `several`, the block itself may put any number of processes there.
    """
    found: set[str] = set()
    before, free, looked = nvml.users(uuid).keys(), nvml.free_bytes(uuid), time.monotonic()
    ours: set[int] = set()

    def look() -> None:
        new = nvml.users(uuid).keys() - before
        ours.update(child.pid for child in psutil.Process().children(recursive=True))
        # Where none has an id of ours, the ids are another namespace's and can only be counted.
        if new & ours:
            found.update(map(_name, new - ours))
        elif len(new) > 1 and not several:
            found.add("another process")

    def look_now_and_then() -> None:
        nonlocal looked
        if time.monotonic() - looked >= POLL_SECONDS:
            looked = time.monotonic()
            with contextlib.suppress(nvml.NoGpuError):  # the reading after the block reports it
                look()

    yield look_now_and_then, found
    for _ in range(10):  # the driver takes a moment to free what the trial held
        if nvml.free_bytes(uuid) > free - _NOTICEABLE:
            return
        time.sleep(POLL_SECONDS)
    found.update(map(_name, nvml.users(uuid).keys() - before - ours))
    found.update(() if found else ["another process"])
