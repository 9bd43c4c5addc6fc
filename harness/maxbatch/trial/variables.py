"""The variables that a trial sees. Anything else could change a result without being recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from maxbatch import paths
from maxbatch.device.choose import Device
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.environments.libraries import driver_folders
from maxbatch.frameworks import framework_named
from maxbatch.meters import Meter
from maxbatch.metrics.base import Metric
from maxbatch.units import GIB

_INHERITED = ("HOME", "USER", "LOGNAME", "PATH")
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "PJRT_NPROC",  # JAX
)


def attempt_variables(metric: Metric, meter: Meter, seed: int) -> dict[str, str]:
    # Large blocks go straight back to the kernel, or resident memory would vary by up to 18%.
    steady = metric.follows_memory or (meter.name == "process" and not metric.runs_alone)
    return {"PYTHONHASHSEED": str(seed)} | ({"MALLOC_MMAP_THRESHOLD_": "131072"} if steady else {})


def framework_variables(ready: InstalledEnvironment, device: Device) -> dict[str, str]:
    threads = dict.fromkeys(_THREAD_COUNTS, str(device.threads)) if device.threads else {}
    return {"KERAS_BACKEND": ready.framework or "tensorflow", **threads}


def trial_variables(
    ready: InstalledEnvironment,
    device: Device,
    chosen: Mapping[str, str],
    switches: Mapping[str, str],
) -> dict[str, str]:
    """All but the card, which is chosen for each trial."""
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONDONTWRITEBYTECODE": "1",  # leaves an `interpreter` and the model's folder untouched
        "KERAS_HOME": str(paths.cache() / "keras"),  # ~/.keras/keras.json can change the precision
    }
    variables |= {**framework_variables(ready, device), **chosen}
    variables["TF_CPP_MIN_LOG_LEVEL"] = "0"  # the log is how XLA and some OOMs are noticed
    variables["CUDA_VISIBLE_DEVICES"] = ""
    if device.kind == "gpu":
        variables = gpu_variables(ready, switches, variables)
    _prepend(variables, "PATH", [ready.python.parent])
    return variables


def gpu_variables(
    ready: InstalledEnvironment, switches: Mapping[str, str], given: Mapping[str, str]
) -> dict[str, str]:
    """`given`, with the environment's own libraries, ptxas and libdevice ahead of the host's."""
    switched = framework_named(ready.framework).switch_variables(switches, ready.inventory.packages)
    flags = [switched.pop("XLA_FLAGS", ""), given.get("XLA_FLAGS", "")]
    variables = {"CUDA_CACHE_MAXSIZE": str(4 * GIB - 1), **given, **switched}  # compile PTX once
    if toolkit := ready.cuda.toolkit():
        flags.insert(0, f'--xla_gpu_cuda_data_dir="{toolkit}"')
        _prepend(variables, "PATH", [toolkit / "bin"])
    if any(flags):
        variables["XLA_FLAGS"] = " ".join(filter(None, flags))
    _prepend(variables, "LD_LIBRARY_PATH", [*ready.cuda.library_path(), *driver_folders()])
    return variables


def _prepend(variables: dict[str, str], name: str, folders: list[Path]) -> None:
    variables[name] = os.pathsep.join(filter(None, [*map(str, folders), variables.get(name)]))
