"""Chooses the device, and turns each budget as typed into bytes."""

from dataclasses import dataclass

from maxbatch.device import host
from maxbatch.device.nvml import Card, NoGpuError, find_card
from maxbatch.errors import UserError
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import SMALLEST_BUDGET, Memory
from maxbatch.results.format import DeviceKind, Gpu, Machine
from maxbatch.units import GIB, MIB, show_bytes

CPU_DEFAULT_BUDGET = GIB
# What TensorFlow leaves outside its pool, by major compute capability (MinSystemMemory in
# tensorflow/core/common_runtime/gpu/gpu_device.cc), and our allowance for the CUDA context.
_RESERVE_MIB = {7: 1050, 8: 1536}
_RESERVE_MIB_OLDER, _RESERVE_MIB_NEWER = 500, 1800
_CONTEXT = 300 * MIB
# "The whole card" is rounded down to this, so that a desktop's needs do not change it run to run.
_GRAIN = 256 * MIB


@dataclass(frozen=True)
class Device:
    card: Card | None
    threads: int | None = None  # fixed on a CPU, where the count moves the peak

    @property
    def kind(self) -> DeviceKind:
        return "gpu" if self.card else "cpu"

    @property
    def name(self) -> str:
        return self.card.name if self.card else host.processor()

    def machine(self) -> Machine:
        gpu = None
        if card := self.card:
            capability = "{}.{}".format(*card.capability)
            gpu = Gpu(
                name=card.name,
                memory_bytes=card.total_bytes,
                capability=capability,
                driver=card.driver,
            )
        return Machine(
            processor=host.processor(),
            cores=host.cores(),
            memory_bytes=host.total_memory(),
            system=host.system(),
            gpu=gpu,
        )

    def budget(self, memory: Memory | None) -> int:
        if memory and memory.card:
            raise UserError(
                f"memory: this maxbatch cannot imitate '{memory}'. Give a size, such as 6GiB."
            )
        if not self.card:
            if memory and memory.share:
                raise UserError(
                    f"memory: {memory} is a share of a card, and this run is on a CPU. "
                    "Give a size, such as 512MiB."
                )
            return memory.size if memory and memory.size else CPU_DEFAULT_BUDGET
        if memory is None or memory.share == 1:
            return _whole(self.card)
        share = int(self.card.total_bytes * (memory.share or 0)) // MIB * MIB
        return memory.size or max(share, SMALLEST_BUDGET)

    def model_budget(self, model: ModelSpec) -> int:
        if not (model.command and self.card):
            return self.budget(model.memory)
        if model.memory and model.memory.share != 1:
            raise UserError(
                f"{model.name}: a command on a GPU gets the whole card, since nothing can hold it "
                f"to {model.memory}. Remove 'memory', or give this model 'memory: 100%'."
            )
        return _whole(self.card, pool=False)

    def check_room(self, budget: int) -> None:
        free = self.card.free_bytes if self.card else host.free_memory()
        if budget > free:
            raise UserError(
                f"The budget of {show_bytes(budget)} is more than the {show_bytes(max(free, 0))} "
                f"that is free on this {'GPU' if self.card else 'machine'}. "
                "Lower 'memory', or free some."
            )


def _whole(card: Card, *, pool: bool = True) -> int:
    if card.free_bytes < card.total_bytes * 0.75:
        raise UserError(
            f"Only {show_bytes(card.free_bytes)} of the {card.name}'s "
            f"{show_bytes(card.total_bytes)} is free, so the whole card cannot be the budget. "
            "Free it, or set 'memory'."
        )
    if not pool:
        return card.free_bytes // _GRAIN * _GRAIN
    major = card.capability[0]
    reserve = _RESERVE_MIB.get(major, _RESERVE_MIB_OLDER if major < 7 else _RESERVE_MIB_NEWER)
    return max((card.free_bytes - _CONTEXT - reserve * MIB) // _GRAIN, 1) * _GRAIN


def choose_device(wanted: str, threads: int = 1) -> Device:
    if wanted == "cpu":
        return Device(None, threads)
    try:
        return Device(find_card())
    except NoGpuError as error:
        if wanted == "gpu":
            raise UserError(
                f"The matrix says 'device: gpu', but there is no GPU: {error}. "
                "To measure under a CPU budget instead, say 'device: cpu'."
            ) from None
        return Device(None, threads)
