"""Judges how a worker ended. Only evidence that the budget ran out makes an `oom`."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maxbatch.oom.evidence import Evidence, find_evidence
from maxbatch.oom.signatures import MAY_HIDE_AN_OOM
from maxbatch.results.format import Allocation, DeviceKind, Meter, Outcome
from maxbatch.trial.watch import WorkerOutput
from maxbatch.units import show_bytes


@dataclass(frozen=True)
class Budget:
    device: DeviceKind
    meter: Meter
    size: int

    def spent_by(self, evidence: Evidence) -> bool:
        """Main memory running out says nothing of a pool's budget, nor of a card's."""
        if self.device == "gpu":
            return not evidence.in_main_memory
        return self.meter == "process" or evidence.source == "pool"


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    message: str = ""
    log: str = ""
    refused: Allocation | None = None


def resident_peak(ending: WorkerOutput) -> int | None:
    """The kernel's high-water mark catches a spike between polls; the polls catch children."""
    marks = [ending.resident, *(e.get("resident_peak") for e in ending.events.values())]
    if ending.child_high_water is not None:
        marks.append(max(ending.child_high_water - ending.child_files, 0))
    return max((mark for mark in marks if mark is not None), default=None)


def judge(ending: WorkerOutput, budget: Budget) -> Judgement:
    resident = resident_peak(ending) or 0
    if budget.meter == "process" and budget.device == "cpu" and resident > budget.size:
        return Judgement(
            Outcome.OOM,
            f"Resident memory passed the budget of {show_bytes(budget.size)}, "
            f"reaching {show_bytes(resident)}.",
        )
    if "done" in ending.events or ending.killed == "followed":
        if budget.device == "gpu" and used_nothing(ending):
            return Judgement(
                Outcome.ERROR, "It took no memory on the GPU, so it did not run there."
            )
        return Judgement(Outcome.FIT)
    if raised := ending.events.get("raised"):
        return _judge_exception(raised["causes"], raised["frames"], ending.log, budget)
    if ending.killed == "timeout":
        return Judgement(Outcome.TIMEOUT, f"Stopped after {ending.seconds:.0f} s.", ending.log)
    if ending.killed == "machine":
        message = "Stopped to protect the machine: memory outside the budget nearly filled it."
        return Judgement(Outcome.CRASH, message, ending.log)
    command = ending.events.get("exited")
    code = command["code"] if command else ending.returncode
    if code < 0:
        # Native code aborts, or follows a null pointer, when an allocation is refused.
        message = f"Killed by signal {-code}: {signal.strsignal(-code)}."
        return _by_evidence(ending.log, budget) or Judgement(Outcome.CRASH, message, ending.log)
    if command:
        last_words = ending.log.strip().rpartition("\n")[2]
        failed = Judgement(Outcome.ERROR, f"Exited with status {code}. {last_words}", ending.log)
        return _by_evidence(ending.log, budget) or failed
    message = f"Exited with status {code} before the steps were done."
    return Judgement(Outcome.ERROR, message, ending.log)


def judge_libraries(ending: WorkerOutput, own: Sequence[Path]) -> Judgement | None:
    """A result says nothing of the environment if the host's CUDA stood in for its own."""
    for path in map(Path, ending.libraries if own else ()):
        if not any(path.is_relative_to(folder.resolve()) for folder in own):
            message = (
                f"It loaded {path}, which is not the environment's. To measure with that, name its "
                "folder in 'cuda_home' or 'cudnn_home'."
            )
            return Judgement(Outcome.ERROR, message)
    return None


def _judge_exception(causes: list[str], frames: list[str], log: str, budget: Budget) -> Judgement:
    """A framework logs failed requests that it then works around, so the exception decides."""
    text = "\n".join(causes)
    oom = _by_evidence(f"{text}\n{log}" if MAY_HIDE_AN_OOM.search(text) else text, budget)
    if oom is None:
        return Judgement(Outcome.ERROR, causes[0], "".join(frames) + causes[0])
    # Of several failing ops only the first is raised. One that could never fit says more.
    logged = find_evidence(log)
    own = (oom.refused.bytes or 0) if oom.refused else 0
    if logged and logged.requested > max(budget.size, own):
        return _by_evidence(log, budget) or oom
    return oom


def used_nothing(ending: WorkerOutput) -> bool:
    """Whether the workload is known to have left the pool, or the card, untouched."""
    return ending.card == 0 or ending.events.get("done", {}).get("pool_used") is False


def _by_evidence(text: str, budget: Budget) -> Judgement | None:
    evidence = find_evidence(text)
    if evidence and budget.spent_by(evidence):
        return Judgement(Outcome.OOM, evidence.line, refused=evidence.refused)
    return None
