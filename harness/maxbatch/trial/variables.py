"""The variables that a trial sees. Anything else could change a result without being recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from maxbatch import paths
from maxbatch.device.choose import Device
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.environments.libraries import driver_folders
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.trial.switches import switch_variables
from maxbatch.units import GIB

_INHERITED = ("HOME", "USER", "LOGNAME", "PATH")
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "PJRT_NPROC",  # JAX
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
# Large blocks go straight back to the kernel. Without this, resident memory varies by up to 18%.
STEADY_RESIDENT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "131072"}


def chosen_variables(matrix: Matrix, spec: EnvironmentSpec) -> dict[str, str]:
    """Those that the matrix asks for. They are recorded, and a change makes trials stale."""
    passed = {name: os.environ[name] for name in matrix.pass_env if name in os.environ}
    return passed | spec.variables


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
        "KERAS_BACKEND": ready.framework or "tensorflow",
    }
    if device.threads:
        variables |= dict.fromkeys(_THREAD_COUNTS, str(device.threads))
    variables |= chosen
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
    switched = switch_variables(ready, switches)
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
