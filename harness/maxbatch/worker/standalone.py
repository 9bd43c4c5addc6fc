"""What a reproduction script has in place of maxbatch. It runs only as part of such a script."""

import contextlib
import glob
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from typing import Callable, Dict, List, NamedTuple, NoReturn, Optional, Type, Union

from .framework import Framework, configure
from .landlock import allow_writes_only_in
from .loops import Loop, fastest_growth
from .model import load_build, run_model, start_work
from .process import follow_mappings
from .protocol import Done, Event, Ready, Request, Sample
from .script import Follower, run_script
from .script_steps import ScriptSteps
from .tree_memory import TreeMemory, process_family
from .view import View
from .writes import writable_folders

# Prints the result, or the error, and ends the process.
Report = Callable[[Union[str, BaseException]], NoReturn]


class Side(NamedTuple):
    request: Request
    framework: Type[Framework]
    variables: Dict[str, str]
    resident_limit: Optional[int]
    cuda_homes: List[str]  # a variable that names a folder, or a pattern among the packages


def find_cuda_homes(side: Side) -> List[str]:
    os.environ.setdefault("REPRO_CONDA", sys.prefix + "/cuda")
    homes = []
    for place in side.cuda_homes:
        if place.startswith("$"):
            homes.append(os.environ.get(place[1:]) or sys.exit(f"Set {place} first."))
        else:
            homes += [x for site in sys.path for x in glob.glob(f"{glob.escape(site)}/{place}")]
    return homes


def restart_with_variables(side: Side) -> None:
    """Some are read only as a process starts."""
    variables = dict(os.environ, REPRO_STARTED="1", **side.variables)
    flags = [side.variables.get("XLA_FLAGS"), os.environ.get("XLA_FLAGS")]
    for home in reversed(find_cuda_homes(side)):
        folders = [f"{home}/{part}" for part in ("lib64", "lib", "")]
        for name, first in ("LD_LIBRARY_PATH", folders), ("PATH", [home + "/bin"]):
            variables[name] = ":".join(filter(None, [*first, variables.get(name)]))
        if os.path.isdir(home + "/nvvm/libdevice"):
            flags.append(f'--xla_gpu_cuda_data_dir="{home}"')  # the last one counts
    if any(flags):
        variables["XLA_FLAGS"] = " ".join(filter(None, flags))
    variables["PATH"] = os.path.dirname(sys.executable) + ":" + variables.get("PATH", "")
    os.execve(sys.executable, [sys.executable, *sys.argv], variables)


def hold_to_limit(side: Side, peak: Optional[int]) -> None:
    if side.resident_limit and peak and peak > side.resident_limit:
        raise MemoryError(f"resident memory reached {peak >> 20} MiB")


def start_side(side: Side) -> Framework:
    framework = side.framework(side.request)
    configure(framework, side.request)
    return framework


def watching_children(side: Side, report: Report) -> Callable[[Event], None]:
    """Takes the events. A loader's processes count from when the model's own memory does."""
    follow_mappings(lambda mark: None)

    def watch_children(baseline: int) -> None:
        tree = TreeMemory(tempfile.gettempdir(), 0)
        try:
            while True:
                hold_to_limit(side, tree.read(process_family(os.getpid())) - baseline)
                time.sleep(0.02)
        except MemoryError as error:
            report(error)

    def send(event: Event) -> None:
        if isinstance(event, Ready) and side.resident_limit:
            threading.Thread(target=watch_children, args=[event.baseline], daemon=True).start()

    return send


def result_of(side: Side, done: Done) -> str:
    hold_to_limit(side, done.resident_peak)
    return done.result


def with_files(side: Side) -> Side:
    """They are laid over the current folder, in a temporary one."""
    View().enter(side.request.files)
    return side


def reproduce_model(side: Side, source: str, loop: Loop, send: Callable[[Event], None]) -> str:
    framework = start_side(side)
    build = load_build(
        source, os.path.abspath(side.request.model or "reported_model"), "reported_model"
    )
    return result_of(side, run_model(build, loop, start_work(framework, side.request, send)))


def reproduce_script(
    side: Side, loop: Loop, send: Callable[[Event], None], followers: List[Follower], report: Report
) -> str:
    def end(ending: Union[Done, BaseException]) -> NoReturn:
        try:
            report(result_of(side, ending) if isinstance(ending, Done) else ending)
        except MemoryError as error:
            report(error)

    allow_writes_only_in(writable_folders())
    steps = ScriptSteps(start_side(side), side.request, loop, send, lambda: None, end)
    run_script(steps, View(), followers)


def reproduce_command(side: Side) -> str:
    request, began = side.request, time.monotonic()
    tree, child = TreeMemory(tempfile.gettempdir(), 0), subprocess.Popen(request.command or [])
    samples: List[Sample] = []
    while child.poll() is None and not 0 < request.duration < time.monotonic() - began:
        samples.append(Sample(time.monotonic() - began, tree.read(process_family(child.pid)), None))
        time.sleep(0.005)
    child.kill()
    if request.duration:
        return f"{fastest_growth(samples[: len(samples) * 19 // 20]):.0f} bytes of growth a second"
    hold_to_limit(side, max((each.resident for each in samples), default=0))
    if child.returncode:
        sys.exit(f"The command ended with status {child.returncode}.")
    if request.loop == "read_peak":
        return f"{max((each.resident for each in samples), default=0)} bytes at the peak"
    return "fits" if request.loop == "run_steps" else f"{time.monotonic() - began:.4g} seconds"


def reproduce(
    setup: str, sides: Dict[str, Side], run: Callable[[Side, Report], str], signs: List[str]
) -> None:
    if sys.argv[1:] == ["setup"]:
        print(setup)
        return
    if sys.argv[1:] not in (["before"], ["after"]):
        sys.exit("Say setup, before or after.")
    side = sides[sys.argv[1]]
    if not os.environ.get("REPRO_STARTED"):
        restart_with_variables(side)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch = tempfile.mkdtemp()

    def report(ending: Union[str, BaseException]) -> NoReturn:
        if isinstance(ending, str):
            print("RESULT:", ending, flush=True)
        else:
            traceback.print_exception(type(ending), ending, ending.__traceback__)
            lines = f"{type(ending).__name__}: {ending}".replace("\x1b[1m", "").splitlines()
            for line in [line for line in lines if any(sign in line for sign in signs)][:1]:
                print("RESULT: out of memory:", line.strip()[-300:], flush=True)
        for child in process_family(os.getpid())[1:]:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
        subprocess.call(["rm", "-rf", scratch])
        os._exit(not isinstance(ending, str))

    try:
        report(run(side, report))
    except Exception as error:
        report(error)
