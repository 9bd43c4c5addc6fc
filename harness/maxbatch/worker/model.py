"""Loads a model's `build`, and calls its step as often as a loop asks."""

import os
import sys
import tempfile
import types
from typing import Any, Callable, Union

from .framework import Framework
from .loops import Loop, Workload, with_readings
from .process import restart_high_water
from .protocol import Done, Event, Ready, Request, WorkerError


def offer_to_children(name: str, text: str) -> None:
    """A process that is spawned, and not forked, has to import that module by its name."""
    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, name + ".py"), "w", encoding="utf-8") as file:
        file.write(text)
    sys.path.append(folder)


def load_build(source: Union[bytes, str], path: str, name: str) -> Callable[..., Any]:
    sys.path[:] = [os.path.dirname(path), *sys.path, os.getcwd()]
    sys.argv[:] = [path]
    offer_to_children(name, f"__file__ = {path!a}\nexec(compile({source!a}, __file__, 'exec'))")
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    build: Callable[..., Any] = module.build
    return build


def start_work(framework: Framework, request: Request, send: Callable[[Event], None]) -> Workload:
    """From here on, memory is the model's."""
    baseline = restart_high_water()
    send(Ready(baseline))
    return Workload(framework, request, baseline, send)


def tell_of_refusal(framework: Framework) -> None:
    if framework.has_refused_silently():
        print("The pool had refused a request.", file=sys.stderr)  # see oom/signatures.toml


def run_model(
    build: Callable[..., Any],
    loop: Loop,
    work: Workload,
    before_step: Callable[[], None] = lambda: None,
) -> Done:
    steps = loop(work)
    try:
        step = build(**work.request.params)
        if not callable(step):
            raise WorkerError("build() must return a function that runs one step")
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return with_readings(end.value, work)
            before_step()
            work.framework.finish(step())
    except Exception:
        tell_of_refusal(work.framework)
        raise
