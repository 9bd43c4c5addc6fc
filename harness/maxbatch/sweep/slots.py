"""Runs as many trials at once as the machine has room for.

A trial on a CPU keeps a core busy, except for the 10 s that the pool sleeps before it reports an
OOM. A sleeper keeps its memory and gives up its core, and whoever started it may go on.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from maxbatch.errors import StoppedError

# A trial that has been idle this long gives up its core, and then this long counts as asleep.
# TensorFlow 2.15 idles for up to a second between steps.
RESTING_SECONDS, ASLEEP_SECONDS = 0.1, 1.2

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Pending(Generic[Answer]):
    future: Future[Answer]
    _quiet: threading.Event

    def until_asleep(self) -> "Pending[Answer]":
        """Or ended."""
        self._quiet.wait()
        return self


class Slots:
    def __init__(self, busy: int, most: int, stop: threading.Event) -> None:
        self.busy, self.most, self._stop = min(busy, most), most, stop
        self._cores = threading.Semaphore(self.busy)
        self._threads = ThreadPoolExecutor(most)

    def start(self, trial: Callable[[Callable[[float], None]], Answer]) -> Pending[Answer]:
        """`trial` is given a function to tell how long it has been idle."""
        quiet, working = threading.Event(), threading.Lock()

        def rest() -> None:
            if working.acquire(blocking=False):
                self._cores.release()

        def on_idle(seconds: float) -> None:
            if seconds >= RESTING_SECONDS:
                rest()
            if seconds >= ASLEEP_SECONDS and self.most > 1:
                quiet.set()

        def run() -> Answer:
            self._cores.acquire()
            try:
                if self._stop.is_set():
                    raise StoppedError
                return trial(on_idle)
            finally:
                rest()

        future = self._threads.submit(run)
        future.add_done_callback(lambda _: quiet.set())
        return Pending(future, quiet)

    def close(self) -> None:
        """Ends every trial that is still running."""
        self._stop.set()
        self._threads.shutdown()
