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
from typing import Any, Callable, List, Optional

from . import loops
from .cpu_pool import stop_sleeping
from .files import FileLog
from .framework import Framework, apply_switches
from .loops import load_build
from .process import adopt_orphans, die_with_parent, loaded_libraries, restart_high_water
from .protocol import Channel, Done, Event, Exited, Raised, Ready, Request, Started, WorkerError
from .recording import make_recorder
from .server import serve
from .turns import wait_for_first_turn


def run_command(arguments: List[str], device: str, channel: Channel) -> Exited:
    hook = os.path.join(os.path.dirname(__file__), "hook")
    variables = dict(
        os.environ,
        PYTHONPATH=os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
        MAXBATCH_CHANNEL=channel.address(),
        MAXBATCH_TRIAL_DEVICE=device,
    )
    baseline, start = restart_high_water(), time.perf_counter()
    child = subprocess.Popen(
        arguments,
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


def run(request: Request, channel: Channel, files: FileLog) -> Done:
    wait_for_first_turn(request)
    recorder = make_recorder(request) if request.records else None
    framework = start_framework(request)
    if request.skip_allocator_retry and request.pool_bytes and request.device == "cpu":
        stop_sleeping()
    apply_switches(framework.keras, request)
    channel.send(Started(framework.facts()))
    files.start()
    if request.model:
        build = load_build(files.read_code(request.model), request.model, "_maxbatch_model")
    else:
        build = test_allocation(framework, request)
    if recorder:
        recorder.start(framework.keras)
        build = recorder.marking_steps(build)
    done = loops.run_model(build, getattr(loops, request.loop), framework, request, channel.send)
    if recorder:
        gc.disable()  # the steps are over, and reading a profile makes many small objects
        channel.send(recorder.stop())
    return done._replace(libraries=loaded_libraries())


def causes(error: Optional[BaseException]) -> List[str]:
    """The error and those behind it, without source lines, which could say anything."""
    found: List[str] = []
    while error is not None and len(found) < 10:
        text = f"{type(error).__name__}: {error}"
        found.append(text if len(text) < 2 * KEPT else text[:KEPT] + "\n" + text[-KEPT:])
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return found


def describe(error: Exception) -> Raised:
    frames = [
        (frame.filename, frame.lineno or 0, frame.line or "")
        for frame in traceback.extract_tb(error.__traceback__)
        if os.path.dirname(frame.filename) != os.path.dirname(__file__)
    ]
    summary = str(error) if isinstance(error, WorkerError) else type(error).__name__
    return Raised(causes(error), summary, frames, loaded_libraries())


def main() -> None:
    request = Request(**(serve(int(sys.argv[1])) if sys.argv[1:] else json.load(sys.stdin)))
    die_with_parent()
    adopt_orphans()
    channel = Channel(request.channel)
    files = FileLog(channel)
    try:
        if request.command:
            answer: Event = run_command(request.command, request.device, channel)
        else:
            answer = run(request, channel, files)
        files.note_modules()
        channel.send(answer)
    except Exception as error:
        files.note_modules()
        channel.send(describe(error))
    # The parent ends the whole tree. A framework's own shutdown is slow, and can hang or crash.
    while True:
        signal.pause()
