"""From all that was seen of a worker to its trial. Only evidence makes an `oom`.

A trial's message is published, so it is made of maxbatch's words and recognised evidence alone.
Whatever the model said goes in the trial's log.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maxbatch.meters import Meter
from maxbatch.oom.diagnosis import examine
from maxbatch.oom.evidence import Log, all_evidence, find_evidence, refused_program
from maxbatch.oom.signatures import LOOK_ALIKES, VEILS
from maxbatch.paths import public_name
from maxbatch.results.format import Allocation, Outcome, Pile, Samples, Trial
from maxbatch.trial.watch import WorkerOutput
from maxbatch.units import show_bytes
from maxbatch.worker.protocol import Piled, Raised, Sample, thinned

LOG_CHARACTERS = 4000

_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_PILE_NAMES = {
    "type": re.compile(r"(\w{1,60}\.)?\w{1,60}"),
    "place": re.compile(r"[\w ./-]{1,200}\.(py|pyx|ipynb):\d+"),
}
_OP_FAILED = "OP_REQUIRES failed"
# A framework's own log tells of refused requests that it gets over. A failed op is not one of them.
_WORKED_AROUND = re.compile(rf"^.{{0,200}}?\.(cc|h|cpp):\d+\](?!.*{_OP_FAILED}).*", re.M)


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    message: str = ""
    log: str = ""
    refused: Allocation | None = None


def judge(output: WorkerOutput, meter: Meter, folder: Path) -> Judgement:
    resident, log = output.resident_peak or 0, output.log
    if meter.resident_limit and resident > meter.resident_limit:
        sizes = f"{show_bytes(meter.size)}, reaching {show_bytes(resident)}"
        return Judgement(Outcome.OOM, f"Resident memory passed the budget of {sizes}.")
    code = output.exited.code if output.exited else output.returncode
    if output.done or output.killed == "followed" or (output.exited and not code):
        # A handler that skips the batch, or a pipe, can hide a command's failure from its status.
        said = _WORKED_AROUND.sub("", log) if output.exited or output.killed else ""
        if oom := _by_evidence(f"{said}\n{refused_program(output.whole_log)}", meter):
            return oom
        if meter.device == "gpu" and output.used_nothing:
            message = "It took no memory on the GPU, so it did not run there."
            return Judgement(Outcome.ERROR, message)
        return Judgement(Outcome.FIT)
    if output.raised:
        return _judge_exception(output.raised, log, meter, folder)
    if output.killed == "timeout":
        # After one op's OOM, TensorFlow 1 lets each other ready op wait 10 s for its own.
        failed_ops = "\n".join(line for line in log.splitlines() if _OP_FAILED in line)
        stopped = Judgement(Outcome.TIMEOUT, f"Stopped after {output.seconds:.0f} s.", log)
        return _by_evidence(failed_ops, meter) or stopped
    if output.killed == "machine":
        message = "Stopped to protect the machine: memory outside the budget nearly filled it."
        return Judgement(Outcome.CRASH, message, log)
    if code < 0:
        # Native code aborts, or follows a null pointer, when an allocation is refused.
        message = f"Killed by signal {-code}: {signal.strsignal(-code)}.{_known_cause(log)}"
        return _by_evidence(log, meter) or Judgement(Outcome.CRASH, message, log)
    if output.exited:
        failed = Judgement(Outcome.ERROR, f"Exited with status {code}.{_known_cause(log)}", log)
        return _by_evidence(log, meter) or failed
    return Judgement(Outcome.ERROR, f"Exited with status {code} before the steps were done.", log)


def judge_libraries(output: WorkerOutput, own: Sequence[Path]) -> Judgement | None:
    """A result says nothing of the environment if the host's CUDA stood in for its own."""
    for path in map(Path, output.libraries if own else ()):
        if not any(path.is_relative_to(folder.resolve()) for folder in own):
            message = (
                f"It loaded a {path.name} that is not the environment's. To measure with that, "
                "name its folder in 'cuda_home' or 'cudnn_home'."
            )
            return Judgement(Outcome.ERROR, message, str(path))
    return None


def _judge_exception(raised: Raised, log: str, meter: Meter, folder: Path) -> Judgement:
    """A framework logs failed requests that it then works around, so the exception decides."""
    text = "\n".join(raised.causes)
    oom = _by_evidence(f"{text}\n{log}" if all_evidence(Log(text), VEILS) else text, meter)
    if oom is None:
        places = [f"{public_name(Path(file), folder)}:{line}" for file, line, _ in raised.frames]
        rows = list(zip(places, raised.frames, strict=True))
        own = [place for place, (file, _, _) in rows if "/lib/python" not in file] or places
        trace = "".join(f"{place}: {source}\n" for place, (_, _, source) in rows)
        where = f" at {own[-1]}" if own else ""
        message = f"{raised.summary}{where}.{_known_cause(text)}"
        return Judgement(Outcome.ERROR, message, trace + raised.causes[0])
    # Of several failing ops only the first is raised. One that could never fit says more.
    logged = find_evidence(log)
    if logged and logged.requested > max(meter.size, (oom.refused and oom.refused.bytes) or 0):
        return _by_evidence(log, meter) or oom
    return oom


def _known_cause(text: str) -> str:
    return "".join(f" {found.source}" for found in all_evidence(Log(text), LOOK_ALIKES)[:1])


def _by_evidence(text: str, meter: Meter) -> Judgement | None:
    evidence = find_evidence(text)
    if evidence and meter.is_spent_by(evidence):
        return Judgement(Outcome.OOM, evidence.recognised, refused=evidence.refused)
    return None


def make_trial(output: WorkerOutput, meter: Meter, own: Sequence[Path], folder: Path) -> Trial:
    """`own` holds the folders of the environment's CUDA, if maxbatch chose it."""
    foreign = judge_libraries(output, own)
    judgement = foreign or judge(output, meter, folder)
    trial = Trial(
        size=0,
        purpose="search",
        outcome=judgement.outcome,
        resident_bytes=output.resident_peak,
        seconds=round(output.seconds, 2),
        message=judgement.message,
        log=excerpt(judgement.log),
        refused=judgement.refused,
        before_build=bool(foreign) or not output.ready,
        samples=_samples(output),
        piles=[_pile(each, folder) for each in output.piles],
    )
    if judgement.outcome is Outcome.OOM:
        text = "\n".join([output.log, *(output.raised.causes if output.raised else ())])
        requested = (trial.refused or Allocation()).bytes
        _, trial.autopsy = examine(text, requested, meter.pool_bytes) or (None, None)
    elif judgement.outcome is Outcome.FIT and meter.pool_bytes and (done := output.done):
        trial.peak_bytes = done.pool_peak
        if done.first_peak is not None:
            trial.steady_peak_bytes = done.pool_peak
            trial.peak_bytes = max(done.first_peak, done.pool_peak or 0)
    elif judgement.outcome is Outcome.FIT:
        trial.peak_bytes = trial.resident_bytes if meter.resident_limit else output.card_peak
    return trial


def excerpt(text: str) -> str:
    """Whole lines from both ends, so that a scanner never meets half of a secret."""
    text = _CONTROL.sub("", text).encode(errors="replace").decode().strip()
    if len(text) <= LOG_CHARACTERS:
        return text
    head = text[: LOG_CHARACTERS // 3].rpartition("\n")[0]
    return "\n".join([head, "[...]", text[-2 * LOG_CHARACTERS // 3 :].partition("\n")[2]]).strip()


def _pile(piled: Piled, folder: Path) -> Pile:
    """A class or a file can be given any text for a name, so only what looks like one is kept."""
    name = public_name(Path(piled.name), folder) if piled.by == "place" else piled.name
    name = name if _PILE_NAMES[piled.by].fullmatch(name) else ""
    return Pile.model_validate(
        piled._asdict() | {"name": name, "count": piled.number, "bytes": piled.size}
    )


def _samples(output: WorkerOutput) -> Samples | None:
    rows: Sequence[Sample] = output.samples
    if output.exited:  # a command frees its memory as it ends
        rows = rows[: -max(2, len(rows) // 20)] or rows
    if not rows:
        return None
    rows = thinned(rows)
    return Samples(
        at=[row.at for row in rows],
        resident=[row.resident for row in rows],
        device=[row.pool for row in rows if row.pool is not None and not output.hides_use],
    )
