"""Runs trials in one environment."""

import contextlib
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from maxbatch.device.choose import Device
from maxbatch.device.nvml import gauge
from maxbatch.environments.provide import Ready
from maxbatch.locks import take_turn
from maxbatch.matrix.specs import ModelSpec
from maxbatch.results.format import Purpose, Trial
from maxbatch.results.scrub import Scrubber
from maxbatch.trial.baton import Baton
from maxbatch.trial.command import arguments
from maxbatch.trial.outcome import Budget, used_nothing
from maxbatch.trial.record import record
from maxbatch.trial.variables import STEADY_RESIDENT_MEMORY
from maxbatch.trial.watch import Ending, Limits, watch
from maxbatch.units import MIB

# An optimizer's state appears during the first step, so the second is the first at full size.
STEPS = 3
# Main memory that a trial takes besides its budget: the framework, the graph, the data.
OVERHEAD = 1536 * MIB
TIMING_POLL_SECONDS = 0.25

_XLA_RAN = "Compiled cluster using XLA"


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

    def model(
        self,
        model: ModelSpec,
        budget: Budget,
        size: int,
        purpose: Purpose,
        seed: int,
        baton: Baton | None,
    ) -> Result:
        """`seed` orders Python's sets. That can move a graph's buffers, and with them the edge."""
        # With a baton, half the time is spent waiting for it.
        timeout = model.timeout * (2 if baton else 1)
        limits = replace(self._limits(budget, timeout, purpose), baton=baton)
        task: dict[str, Any] = {
            "model": str(model.file),
            "params": {**model.params, model.search: size},
        }
        if purpose == "leak":
            task |= {
                "duration": model.duration,
                "deadline": 0.8 * model.timeout,
                "most_growth": footprint(budget),
            }
        with contextlib.ExitStack() as stack:
            if model.command:
                task = {"command": arguments(model, size)}
                card = self.device.card
                limits = replace(
                    limits,
                    follow=model.duration if purpose == "leak" else None,
                    gauge=stack.enter_context(gauge(card)) if card else None,
                )
            return self._run(task, budget, limits, size, purpose, seed)

    def ballast(self, budget: Budget, size: int, timeout: float) -> Result:
        """One allocation of `size` bytes, by the same path as any model's."""
        task = {"model": None, "params": {"batch": size}, "steps": 1}
        return self._run(task, budget, self._limits(budget, timeout, "search"), size, "search", 0)

    @staticmethod
    def _limits(budget: Budget, timeout: float, purpose: Purpose) -> Limits:
        resident = budget.size if (budget.device, budget.meter) == ("cpu", "process") else None
        limits = Limits(timeout, footprint(budget), resident)
        return replace(limits, poll=TIMING_POLL_SECONDS) if purpose == "time" else limits

    def _run(
        self,
        task: dict[str, Any],
        budget: Budget,
        limits: Limits,
        size: int,
        purpose: Purpose,
        seed: int,
    ) -> Result:
        pooled = budget.meter == "allocator"
        request = {
            "framework": "tensorflow" if self.ready.has_tensorflow else None,
            "device": budget.device,
            "pool_bytes": budget.size if pooled else None,
            "threads": self.device.threads,
            "purpose": purpose,
            "steps": STEPS,
            **task,
        }
        steady = purpose == "leak" or (purpose != "time" and not pooled)
        variables = {"PYTHONHASHSEED": str(seed), **(STEADY_RESIDENT_MEMORY if steady else {})}
        # A timed trial runs inside a turn that its caller has taken alone.
        with contextlib.nullcontext() if purpose == "time" else take_turn():
            ending = watch(
                self.ready.python,
                request,
                self.folder,
                variables | self.variables,
                limits,
                self.stop,
            )
        trial = record(ending, budget, size, purpose, self.scrubber)
        facts = ending.events.get("started", {}).get("facts", {})
        return Result(trial, ending.imports, facts, _outside_pool(ending, budget))


def footprint(budget: Budget) -> int:
    return OVERHEAD + (budget.size if budget.device == "cpu" else 0)


def _outside_pool(ending: Ending, budget: Budget) -> str:
    if (budget.device, budget.meter) != ("cpu", "allocator"):
        return ""
    if used_nothing(ending):
        return "it takes no memory from TensorFlow's pool"
    if _XLA_RAN in ending.log:
        return "it runs XLA, which on a CPU takes memory outside TensorFlow's pool"
    return ""
