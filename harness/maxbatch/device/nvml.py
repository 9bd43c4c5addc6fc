"""The GPUs, as the driver describes them."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pynvml

from maxbatch.errors import UserError


class NoGpuError(UserError):
    """No GPU can be used. The message says why, as the end of a sentence."""


@dataclass(frozen=True)
class Card:
    """A whole card, or one MIG instance of it."""

    uuid: str
    name: str
    capability: tuple[int, int]
    driver: str
    total_bytes: int
    free_bytes: int


@contextlib.contextmanager
def _driver() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoGpuError(f"no NVIDIA driver answers ({error})") from None
    try:
        yield
    except pynvml.NVMLError as error:
        raise NoGpuError(f"the NVIDIA driver gives no usable card ({error})") from None
    finally:
        pynvml.nvmlShutdown()


def find_cards() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES allows, in its order. NVML itself ignores it."""
    with _driver():
        wholes = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        if not wholes:
            raise NoGpuError("the driver lists no card")
        every = ",".join(map(str, range(len(wholes))))
        words = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
        # CUDA stops at the first word that names no card.
        allowed = list(itertools.takewhile(bool, (_named(word.strip(), wholes) for word in words)))
        if not allowed:
            raise NoGpuError("CUDA_VISIBLE_DEVICES names no card")
        cards = {card.uuid: card for named in allowed for card in _cards(*named)}
        if not cards:
            raise NoGpuError("MIG is on and the card has no instance ('nvidia-smi mig' makes one)")
        return list(cards.values())


def _named(word: str, wholes: list[Any]) -> tuple[Any, ...]:
    """The card that `word` names and the parts of it that can run a trial, or else nothing."""
    for index, whole in enumerate(wholes if word else ()):
        if word == str(index) or pynvml.nvmlDeviceGetUUID(whole).startswith(word):
            return whole, _parts(whole)
        for part in _parts(whole) if word.startswith("MIG-") else ():
            if pynvml.nvmlDeviceGetUUID(part).startswith(word):
                return whole, [part]
    return ()


def _parts(whole: Any) -> list[Any]:
    try:
        if pynvml.nvmlDeviceGetMigMode(whole)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return [whole]
    except pynvml.NVMLError:  # most cards have no MIG
        return [whole]
    instances = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(whole)):
        with contextlib.suppress(pynvml.NVMLError):  # an empty place, or another job's
            instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(whole, index))
    return instances


def _cards(whole: Any, parts: list[Any]) -> Iterator[Card]:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(whole)  # an instance does not say
    for part in parts:
        memory = pynvml.nvmlDeviceGetMemoryInfo(part)
        yield Card(
            uuid=pynvml.nvmlDeviceGetUUID(part),
            name=pynvml.nvmlDeviceGetName(part),
            capability=(major, minor),
            driver=pynvml.nvmlSystemGetDriverVersion(),
            total_bytes=memory.total,
            free_bytes=memory.free,
        )


def free_bytes(uuid: str) -> int:
    with _driver():
        return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(uuid)).free)


def users(uuid: str) -> dict[int, int]:
    """The bytes that each process holds. In a container the ids are the host's, or are hidden."""
    found: dict[int, int] = {}
    with _driver():
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        for kind in ("Compute", "Graphics"):
            with contextlib.suppress(pynvml.NVMLError):  # old drivers lack the call
                listed = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(handle)
                found |= {process.pid: process.usedGpuMemory or 0 for process in listed}
    return found


@contextlib.contextmanager
def gauge(uuid: str) -> Iterator[Callable[[], int]]:
    """Reads how much more of the card is in use than on entry. Containers hide whose it is."""
    with _driver():
        free = free_bytes(uuid)
        yield lambda: max(free - free_bytes(uuid), 0)
