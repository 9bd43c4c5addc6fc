"""Starts a worker and watches it until it answers, dies or must be stopped."""

import contextlib
import json
import os
import select
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from maxbatch.device import host
from maxbatch.errors import StoppedError
from maxbatch.reaper import reaper
from maxbatch.trial.launch import Child, Launch, WorkerPipes, has_exited, idle_at
from maxbatch.trial.tree import Tree
from maxbatch.trial.turns import TurnPipes
from maxbatch.units import MIB

POLL_SECONDS = 0.02
# An allocator's dump is thousands of small writes. They are left to gather for this long.
GATHER_SECONDS = 0.005
LOG_BYTES = 256 * 1024
# A trial that has outgrown its footprint is stopped when the machine has only this much left.
MACHINE_RESERVE = 1024 * MIB
SAMPLE_SECONDS = 0.1

Cause = Literal["timeout", "budget", "machine", "followed"]


@dataclass(frozen=True)
class Limits:
    seconds: float
    footprint: int  # the main memory that the trial was expected to take
    resident: int | None  # the process meter's budget
    poll: float = POLL_SECONDS
    follow: float | None = None  # sample memory from here for this long, then stop the trial
    gauge: Callable[[], int] | None = None  # reads the card
    baton: TurnPipes | None = None  # run only in turns with another worker
    on_idle: Callable[[float], None] | None = None
    unwanted: threading.Event | None = None


@dataclass
class WorkerOutput:
    """All that was seen of one worker."""

    events: dict[str, dict[str, Any]] = field(default_factory=dict)  # the last of each kind
    imports: dict[Path, str] = field(default_factory=dict)
    log: str = ""
    seconds: float = 0
    resident: int | None = None  # the most seen, above what the imports took
    card: int | None = None  # the most that the gauge showed
    child_files: int = 0  # the most file pages seen in one child
    samples: list[dict[str, Any]] = field(default_factory=list)
    killed: Cause | None = None
    returncode: int = 0

    @property
    def libraries(self) -> list[str]:
        """The files of the CUDA libraries that it had loaded when it answered."""
        return [path for event in self.events.values() for path in event.get("libraries", ())]

    @property
    def child_high_water(self) -> int | None:
        """Of a command that has ended. Its file pages are in it."""
        end = self.events.get("done") or self.events.get("exited") or {}
        return end.get("child_high_water")


def watch(
    launch: Launch, request: Mapping[str, Any], limits: Limits, stop: threading.Event
) -> WorkerOutput:
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(dir=reaper().scratch, ignore_cleanup_errors=True)
        )
        (answers, answering), (log, logging) = os.pipe(), os.pipe()
        for descriptor in (answers, log):
            os.set_blocking(descriptor, False)
            stack.callback(os.close, descriptor)
        question = stack.enter_context(tempfile.TemporaryFile("w+"))
        baton = limits.baton and vars(limits.baton)
        json.dump({**request, "channel": answering, "baton": baton}, question)
        question.seek(0)
        others = [limits.baton.take, limits.baton.give] if limits.baton else []
        try:
            process = launch(WorkerPipes(question.fileno(), logging, answering, others), scratch)
            reaper().adopt(process.pid)
        finally:
            os.close(answering)
            os.close(logging)
        return _Watcher(process, answers, log, limits.poll).follow(limits, stop)


class _Watcher:
    def __init__(self, process: Child, answers: int, log: int, poll: float) -> None:
        self._process = process
        self._tree = Tree(process.pid, 5 * poll)
        self._answers, self._log = answers, log
        self._buffers = {answers: bytearray(), log: bytearray()}
        self._open = [answers, log]
        self._log_was_cut = False
        self._ready_at = 0.0
        self._worked: tuple[int | None, float] = (
            None,
            0,
        )  # processor time, and when it last grew
        self._ending = WorkerOutput()

    def follow(self, limits: Limits, stop: threading.Event) -> WorkerOutput:
        ending = self._ending
        start = checked = time.monotonic()
        ending.card = 0 if limits.gauge else None
        try:
            while not ending.killed and not self._over():
                if stop.is_set() or (limits.unwanted and limits.unwanted.is_set()):
                    raise StoppedError
                self._read(limits.poll)
                if time.monotonic() - checked >= limits.poll and not self._over():
                    checked = time.monotonic()
                    ending.killed = self._breach(limits, checked - start)
                    if limits.on_idle:
                        limits.on_idle(self._idle_seconds(checked))
            ending.seconds = time.monotonic() - start
        finally:
            self._tree.kill()
            reaper().forget(self._process.pid)
            ending.returncode = self._process.wait()
        for _ in range(LOG_BYTES // 4096):  # bounded, in case a writer got away
            if not self._read(0):
                break
        ending.child_files = self._tree.most_file_bytes
        text = self._buffers[self._log].decode(errors="replace")
        ending.log = text.partition("\n")[2] if self._log_was_cut else text
        return ending

    def _over(self) -> bool:
        answered = {"done", "raised", "exited"} & self._ending.events.keys()
        return bool(answered) or has_exited(self._process.pid)

    def _idle_seconds(self, now: float) -> float:
        ticks = idle_at(self._process.pid) if "ready" in self._ending.events else None
        if ticks is None or ticks != self._worked[0]:
            self._worked = ticks, now
        return now - self._worked[1]

    def _read(self, wait: float) -> bool:
        readable = select.select(self._open, [], [], wait)[0]
        for descriptor in readable:
            if chunk := os.read(descriptor, 65536):
                self._buffers[descriptor] += chunk
                if wait and readable == [self._log] and len(chunk) < 4096:
                    time.sleep(GATHER_SECONDS)
            else:
                self._open.remove(descriptor)
        if len(self._buffers[self._log]) > LOG_BYTES:
            del self._buffers[self._log][:-LOG_BYTES]
            self._log_was_cut = True
        *lines, self._buffers[self._answers] = self._buffers[self._answers].split(b"\n")
        for event in map(json.loads, lines):
            self._ending.events[event["event"]] = event
            if event["event"] == "imported":
                self._ending.imports[Path(event["path"])] = event["digest"]
            elif event["event"] == "sample":
                self._ending.samples.append(event)
            elif event["event"] == "ready":
                self._ready_at = time.monotonic()
                self._tree.scan()
                self._tree.anonymous_bytes()  # a quick command may be gone by the next poll
        return bool(readable)

    def _breach(self, limits: Limits, elapsed: float) -> Cause | None:
        ending = self._ending
        used = self._tree.anonymous_bytes()
        if ready := ending.events.get("ready"):
            resident = max(used - ready["baseline"], 0)
            card = limits.gauge() if limits.gauge else None
            ending.resident = max(ending.resident or 0, resident)
            ending.card = card if card is None else max(ending.card or 0, card)
            if limits.resident and ending.resident > limits.resident:
                return "budget"
            if limits.follow and self._sample(resident, card) >= limits.follow:
                return "followed"
        if used > limits.footprint and host.free_memory() < MACHINE_RESERVE:
            return "machine"
        return "timeout" if elapsed > limits.seconds else None

    def _sample(self, resident: int, card: int | None) -> float:
        samples, at = self._ending.samples, round(time.monotonic() - self._ready_at, 2)
        if not samples or at - samples[-1]["at"] >= SAMPLE_SECONDS:
            samples.append({"at": at, "resident": resident, "pool": card})
        return at
