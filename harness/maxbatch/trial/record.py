"""Turns all that was seen of a worker into the trial that is stored."""

import math
import re

from maxbatch.results.format import Outcome, Purpose, Samples, Trial
from maxbatch.results.scrub import Scrubber
from maxbatch.trial.outcome import Budget, judge, resident_peak
from maxbatch.trial.watch import Ending

MOST_SAMPLES = 250
MESSAGE_CHARACTERS = 600
LOG_CHARACTERS = 4000

_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


def record(
    ending: Ending, budget: Budget, size: int, purpose: Purpose, scrubber: Scrubber
) -> Trial:
    judgement = judge(ending, budget)
    trial = Trial(
        size=size,
        purpose=purpose,
        outcome=judgement.outcome,
        resident_bytes=resident_peak(ending),
        seconds=round(ending.seconds, 2),
        message=_excerpt(judgement.message, MESSAGE_CHARACTERS, scrubber),
        log=_excerpt(judgement.log, LOG_CHARACTERS, scrubber),
        refused=judgement.refused,
        before_build="ready" not in ending.events,
        samples=_samples(ending),
    )
    if judgement.outcome is Outcome.FIT:
        done = ending.events.get("done", {})
        if budget.meter == "allocator":
            trial.peak_bytes = done["pool_peak"]
        else:
            trial.peak_bytes = ending.card if budget.device == "gpu" else trial.resident_bytes
        if purpose == "time":
            trial.step_seconds = [float(f"{seconds:.5g}") for seconds in done["step_seconds"]]
    return trial


def _excerpt(text: str, length: int, scrubber: Scrubber) -> str:
    """Scrubs before it cuts, or half a secret would be left."""
    text = scrubber.text(_CONTROL.sub("", text).encode(errors="replace").decode().strip())
    if len(text) <= length:
        return text
    return f"{text[: length // 3]}\n[...]\n{text[-2 * length // 3 :]}"


def _samples(ending: Ending) -> Samples | None:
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
