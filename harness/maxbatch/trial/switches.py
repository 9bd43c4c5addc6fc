"""Differences that nobody chose: how a matrix sets them, and how each cell records them."""

from collections.abc import Mapping

from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.results.format import DeviceKind

XLA_RAN = "Compiled cluster using XLA"
_NO_AUTOTUNING = "--xla_gpu_autotune_level=0"
# In MiB. XLA takes no such limit.
_WORKSPACE = {"tensorflow": "TF_CUDNN_WORKSPACE_LIMIT_IN_MB", "torch": "CUDNN_CONV_WSCAP_DBG"}
# The variable that chooses the allocator, its value for CUDA's own pool, and the default's name.
_ALLOCATORS = {
    "tensorflow": ("TF_GPU_ALLOCATOR", "cuda_malloc_async", "bfc"),
    "jax": ("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", "bfc"),
    "torch": ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", "caching"),
}


def switch_variables(ready: InstalledEnvironment, switches: Mapping[str, str]) -> dict[str, str]:
    """Those for a GPU. The worker sets XLA and the precision, through Keras."""
    framework, variables = ready.framework or "tensorflow", {}
    if switches.get("autotune") == "off":
        variables["TF_CUDNN_USE_AUTOTUNE"] = "0"
        if not ready.tensorflow_before("2.2"):  # an unknown flag is fatal
            variables["XLA_FLAGS"] = _NO_AUTOTUNING
    if "workspace" in switches and framework in _WORKSPACE:
        variables[_WORKSPACE[framework]] = switches["workspace"].removesuffix("MiB")
    if switches.get("allocator") == "cuda_malloc_async":
        name, value, _ = _ALLOCATORS[framework]
        variables[name] = value
    return variables


def settings(
    framework: str | None,
    device: DeviceKind,
    switches: Mapping[str, str],
    variables: Mapping[str, str],
    log: str,
) -> dict[str, str]:
    """What was in force in a trial, whether a switch, a variable or a default set it."""
    if framework is None:
        return {}
    xla = framework == "jax" or XLA_RAN in log
    found = {"XLA": "on" if xla else "off"}
    if device == "cpu":
        return found
    if framework == "torch":
        tuned = switches.get("autotune") == "on"
    elif xla:
        tuned = _NO_AUTOTUNING not in variables.get("XLA_FLAGS", "")
    else:
        tuned = variables.get("TF_CUDNN_USE_AUTOTUNE", "1").lower() not in ("0", "false")
    workspace = variables.get(_WORKSPACE.get(framework, ""))
    name, _, default = _ALLOCATORS[framework]
    return found | {
        "autotuning": "on" if tuned else "off",
        "workspace": f"{workspace} MiB" if workspace else "default",
        "allocator": variables.get(name, default),
    }
