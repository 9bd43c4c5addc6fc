"""NVML, faked: the one part that the tests do not run for real."""

import uuid
from types import SimpleNamespace

import pynvml

from support import MIB


def make_card(name="Tesla T4", mib=15360, capability=(7, 5), kind="GPU"):
    return SimpleNamespace(
        uuid=f"{kind}-{uuid.uuid4()}",
        name=name,
        total=mib * MIB,
        capability=capability,
        users={},
        instances=None,
    )


def install(monkeypatch):
    """Returns the driver's state, which a test may change at any time."""
    state = SimpleNamespace(cards=[make_card()], version="550.54")

    def by_uuid(wanted):
        every = [part for card in state.cards for part in (card, *(card.instances or ()))]
        return next(card for card in every if card.uuid == wanted)

    def memory(card):
        free = card.total - 360 * MIB - sum(users(card).values())
        return SimpleNamespace(total=card.total, free=free)

    def users(card):
        return card.users() if callable(card.users) else card.users

    def mig_mode(card):
        if card.instances is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [pynvml.NVML_DEVICE_MIG_ENABLE] * 2

    def instance(card, index):
        if index >= len(card.instances):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return card.instances[index]

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: state.version,
        "nvmlDeviceGetCount": lambda: len(state.cards),
        "nvmlDeviceGetHandleByIndex": lambda index: state.cards[index],
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMigMode": mig_mode,
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": instance,
        "nvmlDeviceGetGraphicsRunningProcesses": lambda card: [],
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=held) for pid, held in users(card).items()
        ],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state
