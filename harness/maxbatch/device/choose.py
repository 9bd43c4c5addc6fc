"""Chooses the device, and turns each budget as typed into bytes."""

import functools
from dataclasses import dataclass

import psutil

from maxbatch.device import host
from maxbatch.device.nvml import Card, NoGpuError, find_cards
from maxbatch.errors import UserError
from maxbatch.matrix.cards import CONTEXT, pool_bytes
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import SMALLEST_BUDGET, Memory
from maxbatch.results.format import DeviceKind, Gpu, Machine
from maxbatch.units import GIB, MIB, show_bytes

CPU_DEFAULT_BUDGET = GIB
# "The whole card" is rounded down to this, so that a desktop's needs do not change it run to run.
_GRAIN = 256 * MIB
# A card gives memory in pages. TensorFlow 2.22 loses its cap if the pool is rounded up past it.
_PAGE = 2 * MIB
# The share of a card that must be free for it to count as whole.
_WHOLE = 0.75
# The driver keeps up to the rest of a card to itself.
_USABLE = 0.97


@dataclass(frozen=True)
class Device:
    cards: tuple[Card, ...]  # all of one kind; none on a CPU
    threads: int | None = None  # fixed on a CPU, where the count moves the peak

    @property
    def card(self) -> Card | None:
        """The card with the least free memory, which the budgets must suit."""
        return min(self.cards, key=lambda card: card.free_bytes, default=None)

    @property
    def kind(self) -> DeviceKind:
        return "gpu" if self.card else "cpu"

    @property
    def name(self) -> str:
        return self.card.name if self.card else host.processor()

    @functools.cached_property
    def instructions(self) -> str | None:
        return None if self.card else host.instructions()

    def machine(self) -> Machine:
        gpu = None
        if card := self.card:
            gpu = Gpu(
                name=card.name,
                memory_bytes=card.total_bytes,
                capability="{}.{}".format(*card.capability),
                driver=card.driver,
            )
        return Machine(
            processor=host.processor(),
            cores=host.cores(),
            memory_bytes=psutil.virtual_memory().total,
            system=host.system(),
            gpu=gpu,
        )

    def _is_whole(self, memory: Memory | None) -> bool:
        """A ceiling applies by the card's size, so that other users cannot change which it is."""
        if self.card and memory and memory.is_ceiling:
            most = pool_bytes(int(self.card.total_bytes * _USABLE), self.card.capability[0])
            return most < (memory.size or 0)
        return memory is None or memory.share == 1

    def budget(self, memory: Memory | None) -> int:
        if not self.card:
            if memory and (memory.share or memory.card):
                raise UserError(
                    f"memory: {memory} is {'a share of ' if memory.share else ''}a card, and this "
                    "run is on a CPU. Give a size, such as 512MiB."
                )
            return memory.size if memory and memory.size else CPU_DEFAULT_BUDGET
        if memory is None or self._is_whole(memory):
            return _whole(self.card)
        share = int(self.card.total_bytes * (memory.share or 0))
        return (memory.size or max(share, SMALLEST_BUDGET)) // _PAGE * _PAGE

    def model_budget(self, model: ModelSpec) -> int:
        if not (model.command and self.card):
            return self.budget(model.memory)
        if model.memory and model.memory.share != 1:
            raise UserError(
                f"{model.name}: a command on a GPU gets the whole card, since nothing can hold it "
                f"to {model.memory}. Remove 'memory', or give this model 'memory: 100%'."
            )
        if model.needs_search and (self.card.shares_main_memory or host.is_wsl()):
            where = f"on the {self.name}" if self.card.shares_main_memory else "under WSL2"
            raise UserError(
                f"{model.name}: {where} a command can take main memory as the GPU's, so the card "
                "gives it no largest size. Write it as a 'build' function, whose pool has a cap."
            )
        return _whole(self.card, pool=False)

    def need(self, model: ModelSpec) -> int:
        """The memory that must be free before a sweep of `model` starts."""
        budget = self.model_budget(model)
        if self.card and self._is_whole(model.memory):
            return int(self.card.total_bytes * _WHOLE)
        need = budget + (CONTEXT if self.card else 0)
        room = self.card.total_bytes if self.card else host.free_memory()
        if need > room:
            has = f"that the {self.name} has" if self.card else "that is free on this machine"
            context = " with the CUDA context" if self.card else ""
            raise UserError(
                f"The budget of {show_bytes(budget)}{context} is "
                f"more than the {show_bytes(max(room, 0))} {has}. Lower 'memory'."
            )
        return need


def _whole(card: Card, *, pool: bool = True) -> int:
    free = pool_bytes(card.free_bytes, card.capability[0]) if pool else card.free_bytes
    return max(free // _GRAIN, 1) * _GRAIN


def choose_device(wanted: str, threads: int = 1) -> Device:
    """Of the allowed cards, those like the first, since only they give comparable results."""
    try:
        if wanted != "cpu":
            cards = find_cards()
            kind = cards[0].name, cards[0].total_bytes
            return Device(tuple(card for card in cards if (card.name, card.total_bytes) == kind))
    except NoGpuError as error:
        if wanted == "gpu":
            raise UserError(
                f"The matrix says 'device: gpu', but there is no GPU: {error}. "
                "To measure under a CPU budget instead, say 'device: cpu'."
            ) from None
    return Device((), threads)
