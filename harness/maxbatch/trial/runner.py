"""Runs trials in one environment."""

import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maxbatch.device.choose import Device
from maxbatch.environments.provide import Ready
from maxbatch.matrix.specs import ModelSpec
from maxbatch.results.format import Outcome, Purpose, Trial
from maxbatch.results.scrub import Scrubber
from maxbatch.trial.outcome import Budget, judge, resident_peak
from maxbatch.trial.variables import STEADY_RESIDENT_MEMORY
from maxbatch.trial.watch import Ending, Limits, watch
from maxbatch.units import MIB

# An optimizer's state appears during the first step, so the second is the first at full size.
STEPS = 3
# Main memory that a trial takes besides its budget: the framework, the graph, the data.
OVERHEAD = 1536 * MIB
MESSAGE_CHARACTERS = 600
LOG_CHARACTERS = 4000

_XLA_RAN = re.compile(r"Compiled cluster using XLA|XLA service \S+ initialized for platform Host")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


@dataclass(frozen=True)
class Result:
    trial: Trial
    imports: dict[Path, str]
    facts: dict[str, str]
    outside_pool: str  # why the pool's cap would not bound this model, if it would not


@dataclass(frozen=True)
class Runner:
    ready: Ready
    device: Device
    folder: Path
    variables: dict[str, str]
    scrubber: Scrubber
    stop: threading.Event

    def model(self, model: ModelSpec, budget: Budget, size: int, purpose: Purpose) -> Result:
        task = {"model": str(model.file), "params": {**model.params, model.search: size}}
        return self._run(task, budget, model.timeout, size, purpose)

    def ballast(self, budget: Budget, size: int, timeout: float) -> Result:
        """One allocation of `size` bytes, by the same path as any model's."""
        task = {"model": None, "params": {"batch": size}, "steps": 1}
        return self._run(task, budget, timeout, size, "search")

    def _run(
        self, task: dict[str, Any], budget: Budget, timeout: float, size: int, purpose: Purpose
    ) -> Result:
        pooled = budget.meter == "allocator"
        request = {
            "framework": "tensorflow" if self.ready.has_tensorflow else None,
            "device": budget.device,
            "pool_bytes": budget.size if pooled else None,
            "threads": self.device.threads,
            "steps": STEPS,
            **task,
        }
        limits = Limits(timeout, footprint(budget), None if pooled else budget.size)
        variables = ({} if pooled else STEADY_RESIDENT_MEMORY) | self.variables
        ending = watch(self.ready.python, request, self.folder, variables, limits, self.stop)
        judgement = judge(ending, budget)
        resident = resident_peak(ending)
        peak = ending.events.get("done", {}).get("pool_peak") if pooled else resident
        trial = Trial(
            size=size,
            purpose=purpose,
            outcome=judgement.outcome,
            peak_bytes=peak if judgement.outcome is Outcome.FIT else None,
            resident_bytes=resident,
            seconds=round(ending.seconds, 2),
            message=self._excerpt(judgement.message, MESSAGE_CHARACTERS),
            log=self._excerpt(judgement.log, LOG_CHARACTERS),
            refused=judgement.refused,
            before_build="ready" not in ending.events,
        )
        facts = ending.events.get("started", {}).get("facts", {})
        return Result(trial, ending.imports, facts, _outside_pool(ending, budget))

    def _excerpt(self, text: str, length: int) -> str:
        """Scrubs before it cuts, or half a secret would be left."""
        text = self.scrubber.text(_COLOUR.sub("", text).encode(errors="replace").decode().strip())
        if len(text) <= length:
            return text
        return f"{text[: length // 3]}\n[...]\n{text[-2 * length // 3 :]}"


def footprint(budget: Budget) -> int:
    return OVERHEAD + (budget.size if budget.device == "cpu" else 0)


def _outside_pool(ending: Ending, budget: Budget) -> str:
    if budget.meter != "allocator":
        return ""
    if ending.events.get("done", {}).get("pool_used") is False:
        return "it takes no memory from TensorFlow's pool"
    if budget.device == "cpu" and _XLA_RAN.search(ending.log):
        return "it runs XLA, which on a CPU takes memory outside TensorFlow's pool"
    return ""
