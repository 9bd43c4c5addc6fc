"""TensorFlow. environments/tensorflow.py has what each release needs to be installed."""

import re

from maxbatch.frameworks.base import Framework, Texts


def _is_before(version: str | None, release: tuple[int, int]) -> bool:
    found = re.match(r"(\d+)\.(\d+)", version or "")
    return found is not None and (int(found[1]), int(found[2])) < release


class TensorFlow(Framework):
    name, label = "tensorflow", "TensorFlow"
    distributions = "tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly", "tf-nightly-cpu"
    workspace_variable = "TF_CUDNN_WORKSPACE_LIMIT_IN_MB"  # XLA takes no such limit
    allocator = "TF_GPU_ALLOCATOR", "cuda_malloc_async", "bfc"

    def why_no_cpu_pool(self, version: str | None) -> str | None:
        ignores = f"has TensorFlow {version}, which ignores a cap on its CPU allocator"
        return ignores if _is_before(version, (1, 13)) else None

    def can_skip_allocator_retry(self, packages: Texts) -> bool:
        return not _is_before(self.version_in(packages), (2, 15))

    def switch_variables(self, switches: Texts, packages: Texts) -> dict[str, str]:
        variables = super().switch_variables(switches, packages)
        if _is_before(self.version_in(packages), (2, 2)):
            variables.pop("XLA_FLAGS", None)  # an unknown flag is fatal
        return variables
