"""Owns every thread. Work runs in those; all that follows from it runs in the caller's.

A trial on a CPU keeps a core busy, except for the 10 s that the pool sleeps before it reports an
OOM. A sleeper keeps its memory and gives up its core.
"""

import contextlib
import functools
import heapq
import itertools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from maxbatch.environments.commands import stop_on
from maxbatch.errors import StoppedError
from maxbatch.locks import machine_lock
from maxbatch.trial.runner import Answer, Control

# A trial that has been idle this long gives up its core, and after this long counts as asleep.
# One that has woken before is waiting for input, and keeps its core until it is asleep.
IDLE_SECONDS, ASLEEP_SECONDS = 0.1, 1.2
# One downloads while the other compiles.
BUILDS_AT_ONCE = 2

# `alone` has the machine to itself.
Kind = Literal["build", "trial", "alone"]


@dataclass(eq=False)
class Job:
    kind: Kind
    work: Callable[[Control], Any]
    on_end: Callable[[Any], None]  # given None if it was cancelled
    on_asleep: Callable[[], None] = lambda: None
    rank: int = 0  # the lowest starts first
    is_awaited: bool = True  # otherwise it goes on after `run` has returned
    cancelled: threading.Event = field(default_factory=threading.Event)
    is_idle: bool = False


class Scheduler:
    def __init__(self, cores: int, most: int) -> None:
        self.cores, self.most = min(cores, most), most
        self._waiting: dict[Kind, list[tuple[int, int, Job]]] = {}
        self._running: dict[Job, threading.Thread] = {}
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self.after_each: Callable[[Kind], None] = lambda _: None

    def submit(self, job: Job) -> Job:
        heapq.heappush(self._waiting.setdefault(job.kind, []), (job.rank, next(self._numbers), job))
        return job

    def run(self) -> None:
        """Until no awaited job is left. An error ends them all."""
        try:
            while self._start_some():
                self._next_event()()
        except BaseException:
            self.stop()
            raise

    def _next_event(self) -> Callable[[], None]:
        """It wakes now and then, since a signal that another thread takes would not wake it."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=0.2)

    def stop(self) -> None:
        """Ends every job. Those that were done still count."""
        for job in self._running:
            job.cancelled.set()
        for thread in self._running.values():
            if thread.ident:
                thread.join()
        while not self._events.empty():
            with contextlib.suppress(Exception):  # the first error is the one to tell
                self._events.get()()
        self._waiting, self._running = {}, {}

    def _has_room(self, kind: Kind) -> bool:
        kinds = [job.kind for job in self._running]
        if kind == "alone" or "alone" in kinds:
            return not kinds and not any(jobs for k, jobs in self._waiting.items() if k != kind)
        if kind == "build":
            return kinds.count("build") < min(BUILDS_AT_ONCE, self.most)
        busy = sum(job.kind == "trial" and not job.is_idle for job in self._running)
        return kinds.count("trial") < self.most and busy < self.cores

    def _start_some(self) -> bool:
        for kind, jobs in self._waiting.items():
            while jobs and self._has_room(kind):
                job = heapq.heappop(jobs)[2]
                self._running[job] = threading.Thread(target=self._work, args=(job,), daemon=True)
                self._running[job].start()
        waiting = (job for jobs in self._waiting.values() for *_, job in jobs)
        return any(job.is_awaited for job in itertools.chain(self._running, waiting))

    def _work(self, job: Job) -> None:
        has_woken = is_asleep = False

        def on_idle(seconds: float) -> None:
            nonlocal has_woken, is_asleep
            is_idle = seconds >= (ASLEEP_SECONDS if has_woken else IDLE_SECONDS)
            if is_idle != job.is_idle:
                has_woken, job.is_idle = has_woken or job.is_idle, is_idle
                self._events.put(lambda: None)  # there may be room now
            if seconds >= ASLEEP_SECONDS and self.most > 1 and not is_asleep:
                is_asleep = True
                self._events.put(job.on_asleep)

        answer, error = None, None
        try:
            stop_on(job.cancelled)
            locked = job.kind != "build"  # a build takes the lock only while it installs
            with machine_lock(alone=job.kind == "alone") if locked else contextlib.nullcontext():
                if not job.cancelled.is_set():
                    answer = job.work(Control(job.cancelled, on_idle))
        except StoppedError:
            pass
        except BaseException as raised:
            error = raised
        self._events.put(functools.partial(self._end, job, answer, error))

    def _end(self, job: Job, answer: Any, error: BaseException | None) -> None:
        del self._running[job]
        if error:
            raise error
        job.on_end(answer)
        self.after_each(job.kind)


def in_turns(works: Sequence[Callable[[Control], Answer]], control: Control) -> list[Answer]:
    """Runs one trial, or two timed ones with the pipes by which they take turns at every step."""

    def run(side: int, take: int, give: int) -> Answer:
        try:
            return works[side](replace(control, turns=(take, give, side == 0)))
        finally:  # this frees the other side
            os.close(take)
            os.close(give)

    if len(works) == 1:
        return [works[0](control)]
    (take_first, give_second), (take_second, give_first) = os.pipe(), os.pipe()
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(run, 1, take_second, give_second)
        return [run(0, take_first, give_first), other.result()]
