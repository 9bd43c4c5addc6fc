"""Runs trials in one environment."""

import contextlib
import functools
import json
import os
import re
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from maxbatch.device.choose import Device
from maxbatch.device.nvml import gauge
from maxbatch.device.pool import GpuPool
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.frameworks import framework_named
from maxbatch.frameworks.base import XLA_RAN, Framework
from maxbatch.matrix.cards import CONTEXT, total_bytes
from maxbatch.matrix.environments import RESERVED_VARIABLES
from maxbatch.matrix.models import PLACEHOLDER
from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.plan import ScriptPlan, is_script, plan_script
from maxbatch.matrix.script.source import read_module
from maxbatch.matrix.specs import EnvironmentSpec, ModelSpec
from maxbatch.meters import Meter
from maxbatch.metrics import metric_of
from maxbatch.metrics.base import Attempt, Metric
from maxbatch.reaper import reaper
from maxbatch.results.digest import digest, file_digest
from maxbatch.results.format import Outcome, Record, Trial
from maxbatch.trial.launch import Forks, Interpreter
from maxbatch.trial.outcome import make_trial
from maxbatch.trial.profiles import read_profile
from maxbatch.trial.variables import (
    SCRIPT_VARIABLES,
    attempt_variables,
    merged,
    script_variables,
    trial_variables,
)
from maxbatch.trial.watch import Limits, WorkerOutput, watch
from maxbatch.units import MIB
from maxbatch.worker.protocol import FileUsed, Recorded, Request

_CODE = re.compile(r"\.(py|sh|swift|jl|R|js|jar|lua)")
_SETTINGS = re.compile(r"\.(ya?ml|toml|cfg|ini|gin)")


def arguments(model: ModelSpec, size: int) -> list[str]:
    """A value is put in once, and stays one argument: there is no shell."""
    values = {**model.params, model.search: size}
    shown = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
    return [
        PLACEHOLDER.sub(lambda found: shown[found[1]], part) for part in model.command or model.args
    ]


def named_files(command: list[str], folder: Path) -> dict[Path, str]:
    """Each with its use: code, read, or unknown for one that may be the command's output."""
    words = [w for part in command[1:] for w in (part, *re.split(r"[\s=;'\"<>@]+", part)) if w]
    found = {}
    for word in [*command[:1] * ("/" in command[0]), *words]:
        if os.path.isfile(file := Path(os.path.normpath(folder / word))):  # noqa: PTH113 (any text)
            if word == command[0] or _CODE.fullmatch(file.suffix):
                found[file] = "code"
            elif file.stat().st_size <= MIB:
                found[file] = "read" if _SETTINGS.fullmatch(file.suffix) else "unknown"
    return found


TEST_ALLOCATION_SECONDS = 900
# Under the process meter the memory of a recorder or a census would count, so this is added.
RECORDER_BYTES = 1024 * MIB
# A timed trial is disturbed least. Where a pool holds the budget, watching is only a guard.
TIMING_POLL_SECONDS, POOLED_POLL_SECONDS, POLL_SECONDS = 0.25, 0.1, 0.02


@dataclass(frozen=True)
class Control:
    """How the scheduler and a running trial reach each other."""

    cancelled: threading.Event
    on_idle: Callable[[float], None]  # told for how many seconds
    turns: tuple[int, int, bool] | None = None


class TrialResult(Record):
    trial: Trial
    recorded: Recorded | None = None
    files: list[FileUsed] = []
    facts: dict[str, str] = {}
    settings: dict[str, str] = {}
    libraries: list[str] = []
    imported: list[str] = []  # the packages that may have played a part, where that is known
    outside_pool: str = ""  # why the pool's cap does not bound this model, if it does not
    batch_place: str = ""


Answer = tuple[TrialResult, str]  # and the trial's whole log


@dataclass(frozen=True)
class Runner:
    installed: InstalledEnvironment
    device: Device
    cards: GpuPool | None
    forks: Forks
    folder: Path
    spec: EnvironmentSpec
    _plans: dict[object, ScriptPlan | None] = field(default_factory=dict)

    @property
    def switches(self) -> dict[str, str]:
        return self.spec.switches

    def file_of(self, model: ModelSpec) -> Path | None:
        return model.file if model.is_shipped or not model.file else self.spec.place(model.file)

    def plan(self, model: ModelSpec | None) -> ScriptPlan | None:
        """Of a script. At a ref the file may be another kind, or missing: raises ScriptError."""
        if not model or not (file := self.file_of(model)) or model.is_shipped:
            return None
        if (key := (file, model.batch_name, model.finds_batch, model.args)) not in self._plans:
            runs_itself, finds = model.is_script, model.finds_batch
            if self.spec.checkout and not (model.args or model.batch_name):
                runs_itself = is_script(read_module(file), self.folder, model.search)
                finds = finds or not model.is_script
            plan = functools.partial(plan_script, file, self.folder, model.batch_name)
            self._plans[key] = plan(finds_batch=finds) if runs_itself else None
        return self._plans[key]

    def own_variables(self, model: ModelSpec | None) -> dict[str, str]:
        """A script's, but for those that hold it to its budget."""
        plan = self.plan(model)
        return {
            k: v
            for k, v in (plan.variables if plan else {}).items()
            if k not in RESERVED_VARIABLES and k != "TF_CPP_MIN_LOG_LEVEL"
        }

    @property
    def framework(self) -> Framework:
        return framework_named(self.installed.framework)

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        return trial_variables(self.installed, self.device, self.spec.variables, self.switches)

    def imitation(self, model: ModelSpec | None) -> dict[str, str]:
        """The variables that imitate a named card, where the cap alone does not."""
        if not (self.device.card and model and model.memory and model.memory.card):
            return {}
        share = total_bytes(model.memory.card) / self.device.card.total_bytes
        return self.framework.smaller_card_variables(share, self.installed.inventory.packages)

    def request(self, model: ModelSpec | None, meter: Meter, attempt: Attempt) -> Request:
        """With no model, a test allocation of `attempt.size` bytes, by the same path."""
        metric = metric_of(attempt.purpose)
        request = Request(
            meter.device, self.installed.framework, meter.pool_bytes, self.device.threads
        )._replace(switches=self.switches, preludes=self.spec.preludes)
        request = request._replace(skip_allocator_retry=attempt.skip_allocator_retry)
        if model is None:
            return request._replace(params={"batch": attempt.size})
        loop = "watch_peak" if attempt.watches else metric.loop
        loop = "run_steps" if attempt.purpose == "profile" and not attempt.watches else loop
        loop = "examine_memory" if attempt.collects else loop
        request = request._replace(steps=attempt.steps or 1, records=attempt.records, loop=loop)
        if attempt.watches:
            request = request._replace(deadline=model.timeout / 4)
        if metric.follows_memory:
            request = request._replace(
                duration=model.duration, deadline=0.8 * model.timeout, most_growth=meter.footprint
            )._replace(counts_early=attempt.counts_early)
        if checkout := self.spec.checkout:
            request = request._replace(relocation=(str(checkout.tree), str(checkout.root)))
        if model.command:
            return request._replace(command=arguments(model, attempt.size))
        request = request._replace(model=str(self.file_of(model)))
        if plan := self.plan(model):
            is_batch = model.search == "batch" and bool(
                plan.batch_place or "{batch}" in str(model.args)
            )
            script, files = plan.at(attempt.size, arguments(model, attempt.size), is_batch=is_batch)
            return request._replace(script=script, files=files)
        return request._replace(params={**model.params, model.search: attempt.size})

    def trial(
        self, model: ModelSpec | None, meter: Meter, attempt: Attempt, control: Control
    ) -> Answer:
        if (attempt.records or attempt.collects) and meter.resident_limit:
            meter = replace(meter, size=meter.size + RECORDER_BYTES)
        try:
            request, metric = self.request(model, meter, attempt), metric_of(attempt.purpose)
        except ScriptError as error:
            failed = Trial(**attempt._asdict(), outcome=Outcome.ERROR, seconds=0, before_build=True)
            return TrialResult(trial=failed.model_copy(update={"message": f"{error}."})), ""
        pooled = POOLED_POLL_SECONDS if meter.pool_bytes else POLL_SECONDS
        limits = Limits(
            # In turns, half the time is spent waiting.
            (model.timeout if model else TEST_ALLOCATION_SECONDS) * (2 if control.turns else 1),
            meter.footprint,
            control.cancelled,
            TIMING_POLL_SECONDS if metric.runs_alone else pooled,
            meter.resident_limit,
            follow=request if request.command and request.duration else None,
            on_idle=control.on_idle if meter.sleeps_aside else None,
        )
        named = named_files(request.command, self.folder) if request.command else {}
        before = {file: (file.stat().st_mtime_ns, file_digest(file)) for file in named}
        variables = attempt_variables(metric, meter, attempt.seed)
        variables = merged(
            variables, self.imitation(model), self.own_variables(model), self.variables
        )
        variables |= SCRIPT_VARIABLES if request.script else {}
        output = self._watch(
            request._replace(turns=control.turns), limits, variables, metric, meter
        )
        for file, use in named.items():
            touched = not file.exists() or file.stat().st_mtime_ns != before[file][0]
            use_seen = use if use != "unknown" else "written" if touched else "read"
            output.files.append(FileUsed(str(file), use_seen, before[file][1]))
        result, plan = self._result(output, meter, attempt), self.plan(model)
        result.batch_place = plan.batch_place if plan else ""
        return result, output.whole_log

    def _result(self, output: WorkerOutput, meter: Meter, attempt: Attempt) -> TrialResult:
        trial = make_trial(output, meter, self.installed.cuda.folders(), self.folder)
        result = TrialResult(
            trial=trial.model_copy(update=attempt._asdict()),
            files=output.files,
            facts=output.facts,
            libraries=output.libraries,
            outside_pool=meter.why_blind(
                used_pool=not output.used_nothing, ran_xla=XLA_RAN in output.whole_log
            ),
        )
        if attempt.purpose == "profile":
            result.recorded = read_profile(result.trial, output, meter)
        if trial.outcome is Outcome.FIT and metric_of(attempt.purpose).runs_alone:
            result.trial.step_seconds = [float(f"{each:.5g}") for each in output.step_seconds]
        if trial.outcome is Outcome.FIT and output.done:
            seen = meter.device, self.switches, self.variables, output.whole_log
            result.settings = self.framework.settings(*seen) | output.done.settings
            loaded, modules = set(output.done.modules), self.installed.inventory.modules
            result.imported = [k for k, tops in modules.items() if loaded & {*tops} or not tops]
        return result

    def script(
        self, text: str, side: str, model: ModelSpec, meter: Meter, is_whole: bool, control: Control
    ) -> str:
        """What a standalone script prints. One that `is_whole` is given an empty folder."""
        with tempfile.TemporaryDirectory(dir=reaper().scratch) as folder:
            file = Path(folder, "repro.py")
            file.write_text(text, encoding="utf-8")
            # Its reader is told to put the model's other files beside it.
            beside = None if is_whole else self.file_of(model)
            paths = [str(beside.parent) if beside else "", self.spec.variables.get("PYTHONPATH")]
            variables = script_variables(self.installed, self.device, self.spec.variables)
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            request = Request(command=[str(self.installed.python), str(file), side])
            limits = Limits(model.timeout, meter.footprint, control.cancelled, POOLED_POLL_SECONDS)
            limits = replace(limits, on_idle=control.on_idle if meter.sleeps_aside else None)
            runner = replace(self, folder=Path(folder)) if is_whole else self
            return runner._watch(request, limits, variables, None, meter).log

    def _compilations(self, variables: dict[str, str]) -> dict[str, str]:
        """XLA's own key leaves out the release, the flags and the card, so the folder has them."""
        key = digest({name: value for name, value in variables.items() if name != "PYTHONHASHSEED"})
        folder, packages = f"{reaper().scratch}/xla-{key}", self.installed.inventory.packages
        return self.framework.compilation_cache(folder, variables, packages)

    def _watch(
        self,
        request: Request,
        limits: Limits,
        variables: dict[str, str],
        metric: Metric | None,
        meter: Meter,
    ) -> WorkerOutput:
        # A fork shares pages with its server, which would blur resident memory and step time.
        is_read_closely = not metric or metric.follows_memory or metric.runs_alone
        forks = meter.pool_bytes and self.framework.forks and not is_read_closely

        def start(variables: dict[str, str], limits: Limits) -> WorkerOutput:
            fresh = Interpreter(self.installed.python, self.folder, variables)
            if not forks:
                return watch(fresh.launch, request, limits)
            with self.forks.launcher(fresh, limits.cancelled) as launch:
                return watch(launch, request, limits)

        def on_card(uuid: str, look: Callable[[], None]) -> WorkerOutput:
            with gauge(uuid) if request.command else contextlib.nullcontext() as reading:
                watched = replace(limits, gauge=reading, on_poll=look)
                placed = variables | {"CUDA_VISIBLE_DEVICES": uuid}
                return start(merged(self._compilations(placed) if metric else {}, placed), watched)

        if not self.cards:
            return start(variables, limits)
        need, several = meter.size + (CONTEXT if meter.pool_bytes else 0), bool(request.command)
        return self.cards.run_exclusively(on_card, need, limits.cancelled, several=several)
