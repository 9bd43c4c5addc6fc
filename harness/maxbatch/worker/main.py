"""One request, from start to exit."""

import json
import os
import signal
import sys
import traceback
from typing import Any, Callable, Dict, List, Optional

from . import libraries, loops, resident, switches
from .channel import Channel
from .command import run_command
from .framework import Framework
from .imports import ImportLog, load_model
from .lifeline import adopt_orphans, die_with_parent
from .server import serve
from .turns import TurnPipes

Request = Dict[str, Any]

KEPT = 100_000  # characters, at each end of an error's text


def start_framework(request: Request) -> Framework:
    if request["framework"] == "tensorflow":
        from .tensorflow import TensorFlow

        return TensorFlow(request)
    if request["framework"] == "jax":
        from .jax import Jax

        return Jax(request)
    if request["framework"] == "torch":
        from .torch import Torch

        return Torch(request)
    return Framework()


def ballast(framework: Framework, request: Request) -> Callable[..., Callable[[], Any]]:
    """The model that proves a budget: one allocation of `batch` bytes."""
    if request["pool_bytes"]:
        return lambda batch: lambda: framework.allocate(batch)
    return lambda batch: lambda: b"\1" * batch


def run(request: Request, channel: Channel, imports: ImportLog) -> None:
    baton = TurnPipes(request["baton"])
    baton.wait_for_start()
    framework = start_framework(request)
    switches.apply(framework.keras, request["xla"], request["precision"])
    channel.send("started", facts=framework.facts())
    imports.start()
    build = (
        load_model(request["model"], imports) if request["model"] else ballast(framework, request)
    )
    baseline = resident.restart()
    channel.send("ready", baseline=baseline)
    step = build(**request["params"])
    if not callable(step):
        raise TypeError(f"build() must return a function that runs one step, not {step!r:.80}")

    def whole_step() -> None:
        framework.finish(step())

    step_seconds: List[float] = []
    first_peak, used_at_first = None, None
    if request["purpose"] == "leak":
        loops.follow_memory(whole_step, framework.current, baseline, request, channel)
    elif request["purpose"] == "time":
        step_seconds = loops.time_steps(whole_step, request, baton)
    else:
        loops.repeat(whole_step, 1)
        # Autotuning takes whatever room it finds in the first step, so later ones are read apart.
        peak, used_at_first = framework.peak(), framework.pool_used()
        first_peak = peak if request["steps"] > 1 and framework.reset_peak() else None
        loops.repeat(whole_step, request["steps"] - 1)
    imports.sweep_up()
    channel.send(
        "done",
        step_seconds=step_seconds,
        first_peak=first_peak,
        pool_peak=framework.peak(),
        pool_used=used_at_first or framework.pool_used(),
        resident_peak=resident.high_water() - baseline,
        settings=switches.read(framework.keras),
        libraries=libraries.loaded(),
    )


def causes(error: Optional[BaseException]) -> List[str]:
    """The error and those behind it, without source lines, which could say anything."""
    found: List[str] = []
    while error is not None and len(found) < 10:
        text = f"{type(error).__name__}: {error}"
        found.append(text if len(text) < 2 * KEPT else text[:KEPT] + "\n" + text[-KEPT:])
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return found


def main() -> None:
    request = serve(int(sys.argv[1])) if sys.argv[1:] else json.load(sys.stdin)
    die_with_parent()
    adopt_orphans()
    channel = Channel(request["channel"])
    imports = ImportLog(channel)
    try:
        if "command" in request:
            run_command(request["command"], channel)
        else:
            run(request, channel, imports)
    except Exception as error:
        imports.sweep_up()
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if os.path.dirname(frame.filename) != os.path.dirname(__file__)
        ]
        lines = traceback.format_list(frames)
        channel.send("raised", causes=causes(error), frames=lines, libraries=libraries.loaded())
    # The parent ends the whole tree. A framework's own shutdown is slow, and can hang or crash.
    while True:
        signal.pause()
