"""TensorFlow. environments/tensorflow.py has what each release needs to be installed."""

import re

from maxbatch.frameworks.base import NO_XLA_AUTOTUNING, Framework, Texts

_COMPILED = re.compile(r"\] [Cc]ompiled (\S+) \d+ times")
# From 2.11 on, Keras 2 compiles this function on a GPU whatever the model asks for.
_KERAS_2_OPTIMIZER = "_update_step_xla"
# XLA recomputes values to keep a program under this percentage of a share of the whole card.
_SLOP_FACTOR = 95


def _is_before(version: str | None, release: tuple[int, int]) -> bool:
    found = re.match(r"(\d+)\.(\d+)", version or "")
    return found is not None and (int(found[1]), int(found[2])) < release


class TensorFlow(Framework):
    name, label = "tensorflow", "TensorFlow"
    distributions = "tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly", "tf-nightly-cpu"
    companions = "tensorboard", "tensorflow-estimator", "tensorflow-io-gcs-filesystem", "tf-keras"
    workspace_variable = "TF_CUDNN_WORKSPACE_LIMIT_IN_MB"  # XLA takes no such limit
    allocator = "TF_GPU_ALLOCATOR", "cuda_malloc_async", "bfc"
    forks = True
    gpu_log_variables = {"TF_CPP_VMODULE": "device_compilation_profiler=1,xla_compilation_cache=1"}

    def why_no_cpu_pool(self, version: str | None) -> str | None:
        ignores = f"has TensorFlow {version}, which ignores a cap on its CPU allocator"
        return ignores if _is_before(version, (1, 13)) else None

    def can_skip_allocator_retry(self, packages: Texts) -> bool:
        return not _is_before(self.version_in(packages), (2, 15))

    def can_record(self, packages: Texts) -> bool:
        return not _is_before(self.version_in(packages), (2, 3))

    def smaller_card_variables(self, share: float, packages: Texts) -> dict[str, str]:
        percent = max(round(_SLOP_FACTOR * share), 1)
        if percent >= _SLOP_FACTOR or _is_before(self.version_in(packages), (2, 16)):
            return {}
        return {"XLA_FLAGS": f"--xla_gpu_memory_limit_slop_factor={percent}"}

    def compilation_cache(self, folder: str, variables: Texts, packages: Texts) -> dict[str, str]:
        """Autotuning takes memory from the pool, and chooses by how much it finds there."""
        autotunes = NO_XLA_AUTOTUNING not in variables.get("XLA_FLAGS", "")
        if autotunes or _is_before(self.version_in(packages), (2, 15)):
            return {}
        return {"TF_XLA_FLAGS": f'--tf_xla_persistent_cache_directory="{folder}"'}

    def ran_xla(self, log: str) -> bool:
        if names := _COMPILED.findall(log):
            return any(_KERAS_2_OPTIMIZER not in name for name in names)
        return super().ran_xla(log)

    def switch_variables(self, switches: Texts, packages: Texts) -> dict[str, str]:
        variables = super().switch_variables(switches, packages)
        if _is_before(self.version_in(packages), (2, 2)):
            variables.pop("XLA_FLAGS", None)  # an unknown flag is fatal
        return variables
