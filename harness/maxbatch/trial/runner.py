"""Runs trials in one environment."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from maxbatch.device.choose import Device
from maxbatch.device.nvml import gauge
from maxbatch.device.pool import GpuPool
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.locks import machine_lock
from maxbatch.matrix.specs import ModelSpec
from maxbatch.reaper import reaper
from maxbatch.results.format import Outcome, Trial
from maxbatch.results.scrub import Scrubber
from maxbatch.trial.attempt import Attempt
from maxbatch.trial.command import arguments
from maxbatch.trial.forks import Forks
from maxbatch.trial.launch import Interpreter, Launch
from maxbatch.trial.outcome import Budget, used_nothing
from maxbatch.trial.record import record
from maxbatch.trial.switches import XLA_RAN, settings
from maxbatch.trial.variables import STEADY_RESIDENT_MEMORY
from maxbatch.trial.watch import Limits, WorkerOutput, watch
from maxbatch.units import MIB

# An optimizer's state appears during the first step, so the second is the first at full size.
STEPS = 3
# Main memory that a trial takes besides its budget: the framework, the graph, the data.
OVERHEAD = 1536 * MIB
TIMING_POLL_SECONDS = 0.25
# Where the pool holds the budget, watching is only a guard, and should take little from the trial.
POOLED_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Result:
    trial: Trial
    imports: dict[Path, str]
    facts: dict[str, str]
    settings: dict[str, str]
    libraries: list[str]
    outside_pool: str  # why the pool's cap would not bound this model, if it would not


@dataclass(frozen=True)
class Runner:
    ready: InstalledEnvironment
    device: Device
    deck: GpuPool | None
    folder: Path
    variables: dict[str, str]
    switches: dict[str, str]
    scrubber: Scrubber
    forks: Forks
    stop: threading.Event
    _forkable: dict[int, Interpreter] = field(default_factory=dict)  # by seed

    def model(self, model: ModelSpec, budget: Budget, attempt: Attempt) -> Result:
        # With a baton, half the time is spent waiting for it.
        limits = _limits(budget, model.timeout * (2 if attempt.baton else 1), attempt)
        if model.command:
            follow = model.duration if attempt.purpose == "leak" else None
            task: dict[str, Any] = {"command": arguments(model, attempt.size)}
            return self._run(task, budget, replace(limits, follow=follow), attempt)
        task = {"model": str(model.file), "params": {**model.params, model.search: attempt.size}}
        if attempt.purpose == "leak":
            task |= {
                "duration": model.duration,
                "deadline": 0.8 * model.timeout,
                "most_growth": footprint(budget),
            }
        return self._run(task, budget, limits, attempt)

    def ballast(self, budget: Budget, attempt: Attempt, timeout: float) -> Result:
        """One allocation of `attempt.size` bytes, by the same path as any model's."""
        task = {"model": None, "params": {"batch": attempt.size}, "steps": 1}
        return self._run(task, budget, _limits(budget, timeout, attempt), attempt)

    def script(self, text: str, side: str, model: ModelSpec, budget: Budget) -> str:
        """What a standalone script prints. It holds itself to the budget."""
        with tempfile.TemporaryDirectory(dir=reaper().scratch) as folder:
            file = Path(folder, "repro.py")
            file.write_text(text, encoding="utf-8")
            # Its reader is told to put the model's other files beside it.
            paths = [str(model.file.parent)] if model.file else []
            paths += filter(None, [self.variables.get("PYTHONPATH")])
            runner = replace(
                self, variables=self.variables | {"PYTHONPATH": os.pathsep.join(paths)}
            )
            request = {"command": [str(self.ready.python), str(file), side]}
            limits = Limits(model.timeout, footprint(budget), resident=None)
            return runner._watch(request, budget, limits, Attempt(0, "time")).log

    def _request(self, budget: Budget, attempt: Attempt) -> dict[str, Any]:
        """What a worker is told, whatever the model."""
        return {
            "framework": self.ready.framework,
            "device": budget.device,
            "pool_bytes": budget.size if budget.meter == "allocator" else None,
            "threads": self.device.threads,
            "purpose": attempt.purpose,
            "steps": STEPS,
            "hasty": attempt.hasty,
            **{name: self.switches.get(name) for name in ("xla", "precision", "autotune")},
        }

    def _run(self, task: dict[str, Any], budget: Budget, limits: Limits, how: Attempt) -> Result:
        # A timed trial runs inside a turn that its caller has taken alone.
        with contextlib.nullcontext() if how.purpose == "time" else machine_lock():
            ending = self._watch(self._request(budget, how) | task, budget, limits, how)
        trial = record(ending, budget, how, self.ready.cuda.folders(), self.scrubber)
        found = {}
        if trial.outcome is Outcome.FIT and "command" not in task:
            seen = self.ready.framework, budget.device, self.switches, self.variables, ending.log
            found = settings(*seen) | ending.events["done"]["settings"]
        facts = ending.events.get("started", {}).get("facts", {})
        outside = _outside_pool(ending, budget)
        return Result(trial, ending.imports, facts, found, ending.libraries, outside)

    def _watch(
        self, request: dict[str, Any], budget: Budget, limits: Limits, how: Attempt
    ) -> WorkerOutput:
        if self.deck:
            return self._on_a_card(self.deck, request, budget, limits, how)
        with self._launcher(budget, how) as launch:
            return watch(launch, request, limits, self.stop)

    def _on_a_card(
        self, deck: GpuPool, request: dict[str, Any], budget: Budget, limits: Limits, how: Attempt
    ) -> WorkerOutput:
        command = "command" in request

        def run(uuid: str) -> WorkerOutput:
            launch = self._interpreter(budget, how, CUDA_VISIBLE_DEVICES=uuid).launch
            with gauge(uuid) if command else contextlib.nullcontext() as reading:
                return watch(launch, request, replace(limits, gauge=reading), self.stop)

        return deck.run_exclusively(run, budget.size, self.stop, several=command)

    def _interpreter(self, budget: Budget, how: Attempt, **more: str) -> Interpreter:
        steady = how.purpose == "leak" or (how.purpose != "time" and budget.meter == "process")
        variables = {"PYTHONHASHSEED": str(how.seed), **(STEADY_RESIDENT_MEMORY if steady else {})}
        return Interpreter(self.ready.python, self.folder, variables | self.variables | more)

    @contextlib.contextmanager
    def _launcher(self, budget: Budget, how: Attempt) -> Iterator[Launch]:
        """A fork shares pages with its server, which would blur resident memory and step time."""
        interpreter = self._interpreter(budget, how)
        if budget.meter == "allocator" and how.purpose in ("search", "witness"):
            with self.forks.launcher(self._forkable.setdefault(how.seed, interpreter)) as launch:
                yield launch
        else:
            yield interpreter.launch


def _limits(budget: Budget, timeout: float, attempt: Attempt) -> Limits:
    on_cpu, pooled = budget.device == "cpu", budget.meter == "allocator"
    limits = Limits(
        timeout,
        footprint(budget),
        resident=budget.size if on_cpu and not pooled else None,
        baton=attempt.baton,
        on_idle=attempt.on_idle if on_cpu and pooled else None,
        unwanted=attempt.unwanted,
    )
    if attempt.purpose == "time":
        return replace(limits, poll=TIMING_POLL_SECONDS)
    return replace(limits, poll=POOLED_POLL_SECONDS) if pooled else limits


def footprint(budget: Budget) -> int:
    return OVERHEAD + (budget.size if budget.device == "cpu" else 0)


def _outside_pool(ending: WorkerOutput, budget: Budget) -> str:
    if (budget.device, budget.meter) != ("cpu", "allocator"):
        return ""
    if used_nothing(ending):
        return "it takes no memory from TensorFlow's pool"
    if XLA_RAN in ending.log:
        return "it runs XLA, which on a CPU takes memory outside TensorFlow's pool"
    return ""
