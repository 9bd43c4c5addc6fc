"""Starts a worker and watches it until it answers, dies or must be stopped."""

import contextlib
import json
import os
import re
import select
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from maxbatch.device import host
from maxbatch.errors import StoppedError
from maxbatch.metrics.leak import follow_until
from maxbatch.reaper import reaper
from maxbatch.trial.launch import Child, Launch, WorkerPipes, has_exited, idle_at
from maxbatch.trial.tree import Tree, tree_memory
from maxbatch.units import MIB
from maxbatch.worker import protocol
from maxbatch.worker.protocol import (
    Done,
    Exited,
    FileUsed,
    PoolUse,
    Raised,
    Ready,
    Recorded,
    Request,
    Sample,
)

# An allocator's dump is thousands of small writes. They are left to gather for this long.
GATHER_SECONDS = 0.005
# Of a log that never ends, this much of the end is kept. The last of that is read for evidence.
LOG_BYTES, READ_CHARACTERS = 16 * MIB, 256 * 1024
# A trial that has outgrown its footprint is stopped when the machine has only this much left.
MACHINE_RESERVE = 1024 * MIB
SAMPLE_SECONDS = 0.1

Cause = Literal["timeout", "budget", "machine", "followed"]
_POOL_TAKEN = re.compile(r"Created (TensorFlow )?device .*GPU:\d+ with \d+ MB")
_CHUNK = re.compile(r"\] (InUse|Free |Chunk) at ")
_EVENTS = {kind.__name__: kind for kind in get_args(protocol.Event)}


@dataclass(frozen=True)
class Limits:
    seconds: float
    footprint: int  # the main memory that the trial was expected to take
    cancelled: threading.Event  # once set, the trial ends with no outcome
    poll: float
    resident: int | None = None  # the process meter's budget
    follow: Request | None = None  # sample memory from here as this asks, then stop the trial
    gauge: Callable[[], int] | None = None  # reads the card
    on_idle: Callable[[float], None] | None = None
    on_poll: Callable[[], None] = lambda: None


@dataclass
class WorkerOutput:
    """All that was seen of one worker."""

    facts: dict[str, str] = field(default_factory=dict)
    files: list[FileUsed] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    piles: list[protocol.Piled] = field(default_factory=list)
    ready: Ready | None = None
    steps: list[protocol.Step] = field(default_factory=list)  # those that it began, if it tells
    recorded: Recorded | None = None
    done: Done | None = None
    raised: Raised | None = None
    exited: Exited | None = None
    whole_log: str = ""
    seconds: float = 0
    resident: int | None = None  # the most seen, above what the imports took
    card: int | None = None  # the most that the gauge showed
    pools: dict[int, PoolUse] = field(default_factory=dict)  # the latest of each process
    own_files: int = 0  # the most file pages seen in the worker
    child_files: int = 0  # and in one child
    marks: list[int] = field(default_factory=list)  # that a command's Pythons gave
    killed: Cause | None = None
    returncode: int = 0

    @property
    def log(self) -> str:
        """Its end. An allocator's list of chunks must not push the refusal before it out."""
        text = self.whole_log
        if len(text) > READ_CHARACTERS:
            text = "".join(line for line in text.splitlines(True) if not _CHUNK.search(line))
        return text[-READ_CHARACTERS:].partition("\n")[2] if len(text) > READ_CHARACTERS else text

    @property
    def libraries(self) -> list[str]:
        """The files of the CUDA libraries that it had loaded when it answered."""
        return answer.libraries if (answer := self.done or self.raised) else []

    @property
    def step_seconds(self) -> list[float]:
        return [self.exited.seconds] if self.exited else (self.done or Done()).step_seconds

    @property
    def resident_peak(self) -> int | None:
        """The kernel's high-water mark catches a spike between polls; the polls catch children."""
        marks = [self.resident, *self.marks]
        if self.done and self.done.resident_peak is not None:
            # Native code may have mapped a file and let it go, between the worker's own looks.
            marks.append(self.done.resident_peak - max(self.own_files - self.done.file_bytes, 0))
        marks += [max(self.exited.high_water - self.child_files, 0)] if self.exited else []
        return max((mark for mark in marks if mark is not None), default=None)

    @property
    def hides_use(self) -> bool:
        """Whether a command took a pool that cannot be read, and so tells nothing by the gauge."""
        peaks = [each.peak for each in self.pools.values()]
        unread = self.card is not None and not any(peaks) and _POOL_TAKEN.search(self.whole_log)
        return None in peaks or bool(unread)

    @property
    def card_peak(self) -> int | None:
        peak = sum(each.peak or 0 for each in self.pools.values())
        return None if self.hides_use else peak or self.card

    @property
    def used_nothing(self) -> bool:
        """Whether the workload is known to have left the pool, or the card, untouched."""
        return self.card == 0 or (self.done or Done()).pool_used is False


def watch(launch: Launch, request: Request, limits: Limits) -> WorkerOutput:
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(dir=reaper().scratch, ignore_cleanup_errors=True)
        )
        (answers, answering), (log, logging) = os.pipe(), os.pipe()
        for descriptor in (answers, log):
            os.set_blocking(descriptor, False)
            stack.callback(os.close, descriptor)
        question = stack.enter_context(tempfile.TemporaryFile("w+"))
        json.dump(request._replace(channel=answering)._asdict(), question)
        question.seek(0)
        others, memory = request.turns[:2] if request.turns else (), tree_memory(scratch)
        try:
            process = launch(WorkerPipes(question.fileno(), logging, answering, others), scratch)
            reaper().adopt(process.pid)
        finally:
            os.close(answering)
            os.close(logging)
        tree = Tree(process.pid, memory, 5 * limits.poll)
        return _Watcher(process, tree, answers, log).follow(limits)


class _Watcher:
    def __init__(self, process: Child, tree: Tree, answers: int, log: int) -> None:
        self._process, self._tree = process, tree
        self._answers, self._log = answers, log
        self._buffers = {answers: bytearray(), log: bytearray()}
        self._open = [answers, log]
        self._ready_at = self._horizon = 0.0
        self._ticks: int | None = None  # its processor time
        self._worked_at = 0.0
        self._pooled: list[int] = []  # what a command's pools had in use at each sample
        self._output = WorkerOutput()

    def follow(self, limits: Limits) -> WorkerOutput:
        output = self._output
        start = checked = time.monotonic()
        output.card = 0 if limits.gauge else None
        try:
            while not output.killed and not self._over():
                if limits.cancelled.is_set():
                    raise StoppedError
                self._read(limits.poll)
                if time.monotonic() - checked >= limits.poll and not self._over():
                    checked = time.monotonic()
                    output.killed = self._breach(limits, checked - start)
                    limits.on_poll()
                    if limits.on_idle:
                        limits.on_idle(self._idle_seconds(checked))
            output.seconds = time.monotonic() - start
        finally:
            self._tree.kill()
            reaper().forget(self._process.pid)
            output.returncode = self._process.wait()
        for _ in range(64):  # bounded, in case a writer got away
            if not self._read(0):
                break
        output.samples = self._samples()
        output.own_files, output.child_files = self._tree.most_file_bytes()
        output.whole_log = self._buffers[self._log].decode(errors="replace")
        return output

    def _over(self) -> bool:
        answered = self._output.done or self._output.raised or self._output.exited
        return bool(answered) or has_exited(self._process.pid)

    def _idle_seconds(self, now: float) -> float:
        ticks = idle_at(self._tree.pids()) if self._output.ready else None
        if ticks is None or ticks != self._ticks:
            self._ticks, self._worked_at = ticks, now
        return now - self._worked_at

    def _read(self, wait: float) -> bool:
        readable = select.select(self._open, [], [], wait)[0]
        for descriptor in readable:
            if chunk := os.read(descriptor, 65536):
                self._buffers[descriptor] += chunk
                if descriptor == self._answers and b"\n" in chunk:  # a profile is one long line
                    *lines, self._buffers[descriptor] = self._buffers[descriptor].split(b"\n")
                    for kind, fields in map(json.loads, lines):
                        self._take(_EVENTS[kind](*fields))
                if wait and readable == [self._log] and len(chunk) < 4096:
                    time.sleep(GATHER_SECONDS)
            else:
                self._open.remove(descriptor)
        if len(self._buffers[self._log]) > LOG_BYTES:
            del self._buffers[self._log][:-LOG_BYTES]
        return bool(readable)

    def _take(self, event: protocol.Event) -> None:
        match event:
            case protocol.Started():
                self._output.facts = event.facts
            case FileUsed():
                self._output.files.append(event)
            case Sample():
                self._output.samples.append(event)
            case protocol.Piled():
                self._output.piles.append(event)
            case protocol.Step():
                self._output.steps.append(event)
            case Recorded():
                self._output.recorded = event
            case protocol.HighWater():
                self._output.marks.append(event.resident)
            case PoolUse():
                self._output.pools[event.pid] = event
            case Ready():
                self._output.ready, self._ready_at = event, time.monotonic()
                self._tree.scan()
                self._tree.anonymous_bytes()  # a quick command may be gone by the next poll
            case Done() | Raised() | Exited():
                setattr(self._output, type(event).__name__.lower(), event)

    def _breach(self, limits: Limits, elapsed: float) -> Cause | None:
        output = self._output
        used = self._tree.anonymous_bytes()
        if output.ready:
            resident = max(used - output.ready.baseline, 0)
            card = limits.gauge() if limits.gauge else None
            output.resident = max(output.resident or 0, resident)
            output.card = card if card is None else max(output.card or 0, card)
            if limits.resident and output.resident > limits.resident:
                return "budget"
            if limits.follow and self._is_followed(self._sample(resident, card), limits.follow):
                return "followed"
        if used > limits.footprint and host.free_memory() < MACHINE_RESERVE:
            return "machine"
        return "timeout" if elapsed > limits.seconds else None

    def _sample(self, resident: int, card: int | None) -> float:
        samples, at = self._output.samples, round(time.monotonic() - self._ready_at, 2)
        if not samples or at - samples[-1].at >= SAMPLE_SECONDS:
            samples.append(Sample(at, resident, card))
            self._pooled.append(sum(each.current or 0 for each in self._output.pools.values()))
        return at

    def _samples(self) -> list[Sample]:
        """A command's pools say more than the card does, where they can be read."""
        samples = self._output.samples
        if not self._pooled or not any(each.peak for each in self._output.pools.values()):
            return samples
        return [x._replace(pool=used) for x, used in zip(samples, self._pooled, strict=True)]

    def _is_followed(self, seconds: float, request: Request) -> bool:
        if seconds >= max(self._horizon, request.duration):
            until = follow_until(self._samples(), seconds, request.duration)
            self._horizon = min(until, request.deadline)
            return seconds >= self._horizon
        return False
