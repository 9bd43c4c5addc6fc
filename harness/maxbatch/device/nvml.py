"""The GPU, as the driver describes it."""

import os
from dataclasses import dataclass
from typing import Any

import pynvml


class NoGpuError(Exception):
    """Says why not."""


@dataclass(frozen=True)
class Card:
    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str
    total_bytes: int
    free_bytes: int


def find_card() -> Card:
    """The first card that CUDA_VISIBLE_DEVICES allows."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoGpuError(f"no NVIDIA driver answers ({error})") from None
    try:
        handle = _first_visible()
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        return Card(
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            name=pynvml.nvmlDeviceGetName(handle),
            capability=(major, minor),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            total_bytes=memory.total,
            free_bytes=memory.free,
        )
    except pynvml.NVMLError as error:
        raise NoGpuError(f"the NVIDIA driver gives no usable card ({error})") from None
    finally:
        pynvml.nvmlShutdown()


def _first_visible() -> Any:
    """NVML itself ignores the variable."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    count = pynvml.nvmlDeviceGetCount()
    for index in range(count):
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        if first == str(index) or (first and pynvml.nvmlDeviceGetUUID(handle).startswith(first)):
            return handle
    raise NoGpuError("CUDA_VISIBLE_DEVICES names no card" if count else "the driver lists no card")
