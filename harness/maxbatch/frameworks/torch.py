"""PyTorch."""

from maxbatch.frameworks.base import Framework, Texts


class Torch(Framework):
    name, label, distributions, brings_cuda = "torch", "PyTorch", ("torch",), True
    companions = ("triton",)
    refused_switches = ("xla",)
    workspace_variable = "CUDNN_CONV_WSCAP_DBG"
    allocator = "PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", "caching"

    def requirements(self, device: str) -> list[str]:
        return ["torch", "numpy"]  # it warns at each start without NumPy

    def autotunes(self, switches: Texts, variables: Texts, log: str) -> bool:
        return switches.get("autotune") == "on"
