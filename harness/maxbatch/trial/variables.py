"""The variables that a trial sees. Anything else could change a result without being recorded."""

import os
from collections.abc import Mapping
from pathlib import Path

from maxbatch import paths
from maxbatch.device.choose import Device
from maxbatch.environments.libraries import library_folders, tool_folders
from maxbatch.environments.provide import Ready
from maxbatch.matrix.specs import EnvironmentSpec, Matrix

_INHERITED = ("HOME", "USER", "LOGNAME", "PATH")
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
# Large blocks go straight back to the kernel. Without this, resident memory varies by up to 18%.
STEADY_RESIDENT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "131072"}


def chosen_variables(matrix: Matrix, spec: EnvironmentSpec) -> dict[str, str]:
    """Those that the matrix asks for. They are recorded, and a change makes trials stale."""
    passed = {name: os.environ[name] for name in matrix.pass_env if name in os.environ}
    return passed | spec.variables


def trial_variables(ready: Ready, device: Device, chosen: Mapping[str, str]) -> dict[str, str]:
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONDONTWRITEBYTECODE": "1",  # leaves an `interpreter` and the model's folder untouched
        "KERAS_HOME": str(paths.cache() / "keras"),  # ~/.keras/keras.json can change the precision
        "KERAS_BACKEND": "tensorflow",
    }
    if device.threads:
        variables |= dict.fromkeys(_THREAD_COUNTS, str(device.threads))
    variables |= chosen
    variables["TF_CPP_MIN_LOG_LEVEL"] = "0"  # the log is how XLA and some OOMs are noticed
    variables["CUDA_VISIBLE_DEVICES"] = device.card.uuid if device.card else ""
    _prepend(variables, "PATH", [ready.python.parent, *tool_folders(ready.inventory)])
    if device.card:
        _prepend(variables, "LD_LIBRARY_PATH", library_folders(ready.inventory))
    return variables


def _prepend(variables: dict[str, str], name: str, folders: list[Path]) -> None:
    variables[name] = os.pathsep.join(filter(None, [*map(str, folders), variables.get(name)]))
