"""What a reproduction script has in place of maxbatch. It runs only as part of such a script."""

import glob
import os
import subprocess
import sys
import time
from typing import Callable, Dict, List, NamedTuple, Optional, Type

from .framework import Framework, apply_switches
from .loops import Workload, fastest_growth, load_build, run_model
from .process import resident_bytes
from .protocol import Done, Request, Sample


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


def reproduce_model(side: Side, source: str, loop: Callable[[Workload], Done]) -> str:
    framework = side.framework(side.request)
    apply_switches(framework.keras, side.request)
    build = load_build(source, os.path.abspath("reported_model"), "reported_model")
    done = run_model(build, loop, framework, side.request, lambda event: None)
    hold_to_limit(side, done.resident_peak)
    return done.result


def tree_bytes(pid: str) -> int:
    try:
        children = []
        for path in glob.glob(f"/proc/{pid}/task/*/children"):
            with open(path) as file:
                children += file.read().split()
        return resident_bytes(pid) + sum(map(tree_bytes, children))
    except (OSError, KeyError):  # it has just ended
        return 0


def reproduce_command(side: Side) -> str:
    request, began = side.request, time.monotonic()
    child = subprocess.Popen(request.command or [])
    samples: List[Sample] = []
    while child.poll() is None and not 0 < request.duration < time.monotonic() - began:
        samples.append(Sample(time.monotonic() - began, tree_bytes(str(child.pid)), None))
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
    setup: str, sides: Dict[str, Side], run: Callable[[Side], str], signs: List[str]
) -> None:
    if sys.argv[1:] == ["setup"]:
        print(setup)
        return
    if sys.argv[1:] not in (["before"], ["after"]):
        sys.exit("Say setup, before or after.")
    side = sides[sys.argv[1]]
    if not os.environ.get("REPRO_STARTED"):
        restart_with_variables(side)
    try:
        print("RESULT:", run(side), flush=True)
    except Exception as error:
        lines = f"{type(error).__name__}: {error}".splitlines()
        for line in [line for line in lines if any(sign in line for sign in signs)][:1]:
            print("RESULT: out of memory:", line.replace("\x1b[1m", "").strip()[-300:], flush=True)
        raise
