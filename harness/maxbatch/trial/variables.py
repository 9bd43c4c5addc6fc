"""The variables that a trial sees. Anything else could change a result without being recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from maxbatch import paths
from maxbatch.device.choose import Device
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.environments.folders import driver_folders
from maxbatch.environments.libraries import COMPILED_PTX
from maxbatch.frameworks import framework_named
from maxbatch.meters import Meter
from maxbatch.metrics.base import HASH_SEEDS, Metric
from maxbatch.units import GIB

_INHERITED = ("HOME", "USER", "LOGNAME", "PATH")
SEPARATORS = {"XLA_FLAGS": " ", "TF_XLA_FLAGS": " ", "TF_CPP_VMODULE": ","}
THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "PJRT_NPROC",  # JAX
)
# A script is run many times, with nobody there to close a window or to want each run logged.
SCRIPT_VARIABLES = {"MPLBACKEND": "Agg", "WANDB_MODE": "disabled"}


def attempt_variables(metric: Metric, meter: Meter, seed: int) -> dict[str, str]:
    # Large blocks go straight back to the kernel, or resident memory would vary by up to 18%.
    steady = metric.follows_memory or (meter.name == "process" and not metric.runs_alone)
    return {"PYTHONHASHSEED": str(seed % HASH_SEEDS)} | (
        {"MALLOC_MMAP_THRESHOLD_": "131072"} if steady else {}
    )


def framework_variables(ready: InstalledEnvironment, device: Device) -> dict[str, str]:
    threads = dict.fromkeys(THREAD_COUNTS, str(device.threads)) if device.threads else {}
    return {"KERAS_BACKEND": ready.framework or "tensorflow", **threads}


def merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """The last value counts, but for the variables that are lists."""
    variables: dict[str, str] = {}
    for name, value in (each for layer in layers for each in layer.items()):
        is_added = name in SEPARATORS and name in variables
        variables[name] = variables[name] + SEPARATORS[name] + value if is_added else value
    return variables


def _shell_variables(
    ready: InstalledEnvironment, device: Device, chosen: Mapping[str, str]
) -> dict[str, str]:
    """What the machine and the matrix give. The card is chosen for each trial."""
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONDONTWRITEBYTECODE": "1",  # leaves an `interpreter` and the model's folder untouched
        "KERAS_HOME": str(paths.cache() / "keras"),  # ~/.keras/keras.json can change the precision
    }
    if device.kind == "gpu":
        # The driver keeps what it compiles from PTX. That is machine code, which no pool holds.
        variables["CUDA_CACHE_PATH"] = str(paths.cache() / COMPILED_PTX)
        variables["CUDA_CACHE_MAXSIZE"] = str(4 * GIB - 1)
    variables |= chosen
    variables["TF_CPP_MIN_LOG_LEVEL"] = "0"  # the log is how XLA and some OOMs are noticed
    variables["CUDA_VISIBLE_DEVICES"] = ""
    _prepend(variables, "LD_LIBRARY_PATH", driver_folders() if device.kind == "gpu" else [])
    return variables


def script_variables(
    ready: InstalledEnvironment, device: Device, chosen: Mapping[str, str]
) -> dict[str, str]:
    """Only what a reproduction script tells its reader to give it. It must set the rest itself."""
    folders = {name[1:]: str(home) for name, home in ready.cuda.places.items() if name[0] == "$"}
    return _shell_variables(ready, device, chosen) | folders


def trial_variables(
    ready: InstalledEnvironment,
    device: Device,
    chosen: Mapping[str, str],
    switches: Mapping[str, str],
) -> dict[str, str]:
    """The environment's own libraries, ptxas and libdevice go ahead of the host's."""
    variables = framework_variables(ready, device) | _shell_variables(ready, device, chosen)
    if device.kind == "gpu":
        framework, toolkit = framework_named(ready.framework), ready.cuda.toolkit()
        variables = merged(
            {"XLA_FLAGS": f'--xla_gpu_cuda_data_dir="{toolkit}"'} if toolkit else {},
            framework.gpu_log_variables,
            framework.switch_variables(switches, ready.inventory.packages),
            variables,
        )
        _prepend(variables, "PATH", [toolkit / "bin"] if toolkit else [])
        _prepend(variables, "LD_LIBRARY_PATH", ready.cuda.library_path())
    _prepend(variables, "PATH", [ready.python.parent])
    return variables


def _prepend(variables: dict[str, str], name: str, folders: list[Path]) -> None:
    if folders:
        variables[name] = os.pathsep.join(filter(None, [*map(str, folders), variables.get(name)]))
