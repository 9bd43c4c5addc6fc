"""Turns all that was seen of a worker into the trial that is stored."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from maxbatch.oom.diagnosis import examine
from maxbatch.results.format import Allocation, OomDiagnosis, Outcome, Samples, Trial
from maxbatch.results.scrub import Scrubber
from maxbatch.trial.attempt import Attempt
from maxbatch.trial.outcome import Budget, judge, judge_libraries, resident_peak
from maxbatch.trial.watch import WorkerOutput

MOST_SAMPLES = 250
MESSAGE_CHARACTERS = 600
LOG_CHARACTERS = 4000

_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def record(
    ending: WorkerOutput, budget: Budget, attempt: Attempt, own: Sequence[Path], scrubber: Scrubber
) -> Trial:
    """`own` holds the folders of the environment's CUDA, if maxbatch chose it."""
    foreign = judge_libraries(ending, own)
    judgement = foreign or judge(ending, budget)
    trial = Trial(
        size=attempt.size,
        purpose=attempt.purpose,
        hasty=attempt.hasty,
        seed=attempt.seed,
        outcome=judgement.outcome,
        resident_bytes=resident_peak(ending),
        seconds=round(ending.seconds, 2),
        message=excerpt(judgement.message, MESSAGE_CHARACTERS, scrubber),
        log=excerpt(judgement.log, LOG_CHARACTERS, scrubber),
        refused=judgement.refused,
        before_build=bool(foreign) or "ready" not in ending.events,
        samples=_samples(ending),
    )
    if judgement.outcome is Outcome.OOM:
        trial.autopsy = _autopsy(ending, judgement.refused, scrubber)
    if judgement.outcome is Outcome.FIT:
        done = ending.events.get("done", {})
        if budget.meter == "allocator":
            first, trial.peak_bytes = done["first_peak"], done["pool_peak"]
            if first is not None:
                trial.steady_peak_bytes = done["pool_peak"]
                trial.peak_bytes = max(first, done["pool_peak"])
        else:
            trial.peak_bytes = ending.card if budget.device == "gpu" else trial.resident_bytes
        if attempt.purpose == "time":
            trial.step_seconds = [float(f"{seconds:.5g}") for seconds in done["step_seconds"]]
    return trial


def _autopsy(
    ending: WorkerOutput, refused: Allocation | None, scrubber: Scrubber
) -> OomDiagnosis | None:
    text = "\n".join([ending.log, *ending.events.get("raised", {}).get("causes", ())])
    _, autopsy = examine(text, refused.bytes if refused else None) or (None, None)
    if autopsy:
        autopsy.lines = [excerpt(line, MESSAGE_CHARACTERS, scrubber) for line in autopsy.lines]
    return autopsy


def excerpt(text: str, length: int, scrubber: Scrubber) -> str:
    """Scrubs before it cuts, or half a secret would be left."""
    text = scrubber.text(_CONTROL.sub("", text).encode(errors="replace").decode().strip())
    if len(text) <= length:
        return text
    return f"{text[: length // 3]}\n[...]\n{text[-2 * length // 3 :]}"


def _samples(ending: WorkerOutput) -> Samples | None:
    rows = ending.samples
    if ending.child_high_water is not None:  # a command ended, and freed its memory as it did
        rows = rows[: -max(2, len(rows) // 20)] or rows
    if not rows:
        return None
    rows = rows[:: -math.ceil(len(rows) / MOST_SAMPLES)][::-1]
    return Samples(
        at=[row["at"] for row in rows],
        resident=[row["resident"] for row in rows],
        device=[row["pool"] for row in rows if row["pool"] is not None],
    )
