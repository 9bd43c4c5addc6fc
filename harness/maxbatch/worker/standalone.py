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


def restart_with_variables(side: Side) -> None:
    """Some are read only as a process starts."""
    variables = dict(os.environ, REPRO_STARTED="1", **side.variables)
    homes = [*sorted(glob.glob(sys.prefix + "/lib/*/site-packages/nvidia/*")), sys.prefix + "/cuda"]
    for home in homes if side.request.device == "gpu" else ():
        for name, part in ("LD_LIBRARY_PATH", "/lib"), ("PATH", "/bin"):
            variables[name] = ":".join(filter(None, [home + part, variables.get(name)]))
        if os.path.isdir(home + "/nvvm/libdevice"):
            flags = variables.get("XLA_FLAGS", "")
            variables["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{home}" {flags}'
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
