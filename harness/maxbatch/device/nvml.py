"""The GPU, as the driver describes it."""

import contextlib
import os
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def gauge(card: Card) -> Iterator[Callable[[], int]]:
    """Reads how much more of the card is in use than on entry. Containers hide whose it is."""
    pynvml.nvmlInit()
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(card.uuid)
        free = pynvml.nvmlDeviceGetMemoryInfo(handle).free
        yield lambda: max(int(free - pynvml.nvmlDeviceGetMemoryInfo(handle).free), 0)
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
