"""JAX."""

from maxbatch.frameworks.base import Framework


class Jax(Framework):
    name, label, distributions, brings_cuda = "jax", "JAX", ("jax",), True
    companions = "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"
    refused_switches = "xla", "workspace"
    allocator = "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", "bfc"

    def requirements(self, device: str) -> list[str]:
        return ["scipy", "jax[cuda12]" if device == "gpu" else "jax"]  # Keras needs SciPy on JAX

    def ran_xla(self, log: str) -> bool:
        return True
