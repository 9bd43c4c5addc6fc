"""One request, from start to exit."""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from typing import Any, Callable, List, NoReturn, Optional, Union

from . import loops
from .bytecode import keeping_bytecode
from .cpu_pool import stop_sleeping
from .cuda import first_card
from .files import FileLog
from .framework import Framework, configure
from .keras_calls import KerasCalls
from .landlock import allow_writes_only_in
from .model import load_build, run_model, start_work
from .process import (
    adopt_orphans,
    die_with_parent,
    follow_mappings,
    loaded_libraries,
    restart_high_water,
)
from .protocol import Channel, Done, Exited, Raised, Ready, Request, Started, WorkerError
from .recording import Recorder, make_recorder
from .relocation import Relocation
from .script import run_script
from .script_calls import follow_jax, follow_tensorflow, follow_torch
from .script_keras import follow_keras
from .script_steps import ScriptSteps
from .server import serve
from .turns import wait_for_first_turn
from .view import View
from .writes import writable_folders


def run_command(request: Request, channel: Channel) -> Exited:
    hook = os.path.join(os.path.dirname(__file__), "hook")
    variables = dict(
        os.environ,
        PYTHONPATH=os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
        MAXBATCH_CHANNEL=channel.address(),
        MAXBATCH_TRIAL_DEVICE=request.device,
        MAXBATCH_RELOCATION=json.dumps(request.relocation) if request.relocation else "",
    )
    baseline, start = restart_high_water(), time.perf_counter()
    child = subprocess.Popen(
        request.command or [],
        stdin=subprocess.DEVNULL,
        env=variables,
        preexec_fn=die_with_parent,  # noqa: PLW1509 (this process has one thread)
    )
    channel.send(Ready(baseline))
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return Exited(code, seconds, usage.ru_maxrss * 1024)


KEPT = 100_000  # characters, at each end of an error's text


def start_framework(request: Request) -> Framework:
    """Each framework has a module of its name here, with one subclass of Framework."""
    if not request.framework:
        return Framework(request)
    importlib.import_module("." + request.framework, __package__)
    return Framework.__subclasses__()[0](request)


def test_allocation(framework: Framework, request: Request) -> Callable[..., Callable[[], Any]]:
    """The model that checks a budget: one allocation of `batch` bytes."""
    if request.pool_bytes:
        return lambda batch: lambda: framework.allocate(batch)
    return lambda batch: lambda: b"\1" * batch


class _Trial:
    def __init__(self, request: Request) -> None:
        self.request, self.channel = request, Channel(request.channel)
        self.files = FileLog(self.channel)
        self.recorder: Optional[Recorder] = None
        self.calls = KerasCalls()

    def run(self) -> Union[Done, Exited]:
        request, files, send = self.request, self.files, self.channel.send
        if request.relocation:
            Relocation(*request.relocation).start()
        if request.command:
            return run_command(request, self.channel)
        framework, loop = self._start(), getattr(loops, request.loop)
        if request.script:
            view = View()
            files.view = view.root
            files.note(request.model, "code")
            self._record(framework)
            steps = ScriptSteps(framework, request, loop, send, self._before_step, self.end)
            run_script(steps, view, [follow_tensorflow, follow_torch, follow_jax, follow_keras])
        if request.model:
            build = load_build(files.read_code(request.model), request.model, "_maxbatch_model")
        else:
            build = test_allocation(framework, request)
        self._record(framework)
        return run_model(build, loop, start_work(framework, request, send), self._before_step)

    def _start(self) -> Framework:
        request = self.request
        wait_for_first_turn(request)
        if request.script:  # before the framework starts its threads
            if request.device == "gpu":
                first_card()  # the driver may have to make its device files
            os.makedirs(os.environ["KERAS_HOME"], exist_ok=True)  # for its downloads
            allow_writes_only_in(writable_folders())
        self.recorder = make_recorder(request) if request.records else None
        with keeping_bytecode():
            framework = start_framework(request)
        if request.skip_allocator_retry and request.pool_bytes and request.device == "cpu":
            stop_sleeping()
        configure(framework, request)
        self.channel.send(Started(framework.facts()))
        self.files.start()
        follow_mappings(lambda mark: None)
        return framework

    def _record(self, framework: Framework) -> None:
        if self.recorder:
            self.recorder.start(framework.keras)
        self.calls.follow(framework.keras)  # second, since a model inherits the recorder's call

    def _before_step(self) -> None:
        self.calls.before_step()
        if self.recorder:
            self.recorder.before_step()

    def end(self, ending: Union[Done, Exited, BaseException]) -> NoReturn:
        try:
            if isinstance(ending, Done):
                if self.recorder:
                    gc.disable()  # the steps are over, and a profile is many small objects
                    more: Any = {"has_ended": ending.has_ended, "modules": self.recorder.modules}
                    self.channel.send(self.recorder.stop()._replace(**more))
                modules = sorted({name.partition(".")[0] for name in list(sys.modules)})
                ending = ending._replace(libraries=loaded_libraries(), modules=modules)
                ending = ending._replace(settings={**ending.settings, **self.calls.settings()})
        except Exception as error:
            ending = error
        self.files.note_modules()
        self.channel.send(
            describe(ending, self.files) if isinstance(ending, BaseException) else ending
        )
        # The parent ends the whole tree. A framework's own shutdown is slow, and can hang or crash.
        while True:
            signal.pause()


def causes(error: Optional[BaseException]) -> List[str]:
    """The error and those behind it, without source lines, which could say anything."""
    found: List[str] = []
    while error is not None and len(found) < 10:
        text = f"{type(error).__name__}: {error}"
        found.append(text if len(text) < 2 * KEPT else text[:KEPT] + "\n" + text[-KEPT:])
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return found


def describe(error: BaseException, files: FileLog) -> Raised:
    frames = [
        (files.real(frame.filename), frame.lineno or 0, frame.line or "")
        for frame in traceback.extract_tb(error.__traceback__)
        if os.path.dirname(frame.filename) != os.path.dirname(__file__)
    ]
    summary = str(error) if isinstance(error, WorkerError) else type(error).__name__
    return Raised(causes(error), summary, frames, loaded_libraries())


def main() -> None:
    request = Request(**(serve(int(sys.argv[1])) if sys.argv[1:] else json.load(sys.stdin)))
    die_with_parent()
    adopt_orphans()
    trial = _Trial(request)
    try:
        trial.end(trial.run())
    except Exception as error:
        trial.end(error)
