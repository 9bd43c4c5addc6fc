"""What the steps of a sweep share."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import TypeVar

from maxbatch.device import host
from maxbatch.device.choose import Device
from maxbatch.device.pool import GpuPool
from maxbatch.environments.commands import stop_on
from maxbatch.errors import StoppedError
from maxbatch.matrix.specs import CellSpec, Matrix, ModelSpec
from maxbatch.results.format import Cell, Environment, Meter, Proof, Run
from maxbatch.results.store import Store
from maxbatch.sweep.progress import Progress
from maxbatch.sweep.slots import Slots
from maxbatch.trial.forks import Forks
from maxbatch.trial.outcome import Budget
from maxbatch.trial.runner import Runner, footprint

MOST_JOBS = 8
MOST_FORK_SERVERS = 8
# For each trial that has a core, this many more may be asleep.
SLEEPERS = 4

Item = TypeVar("Item")


@dataclass
class Lab:
    matrix: Matrix
    chosen: list[CellSpec]
    device: Device
    deck: GpuPool | None
    run: Run
    store: Store
    progress: Progress
    jobs: int | None
    leases: contextlib.ExitStack  # closed when the sweep ends
    runners: dict[str, Runner] = field(default_factory=dict)
    recalled: dict[str, Environment] = field(default_factory=dict)  # of earlier runs
    meter: Meter | None = None  # the matrix's, once it is settled
    outside_pool: dict[str, str] = field(default_factory=dict)  # a model family, and why
    proving: dict[tuple[str, Budget], Future[Proof]] = field(default_factory=dict)
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        largest = max((footprint(self.budget(spec.model)) for spec in self.chosen), default=1)
        room = max(host.free_memory() // largest, 1)
        cores = min(max(host.cores() // self.matrix.threads, 1), MOST_JOBS)
        cards = len(self.device.cards)
        given = min(cards, self.jobs or cards) if cards else self.jobs
        self.slots = Slots(given or cores, min(given or cores * (1 + SLEEPERS), room), self.stop)
        self.forks = Forks(min(room, MOST_FORK_SERVERS), self.stop)

    def close(self) -> None:
        self.slots.close()
        self.forks.close()

    def editing(self) -> contextlib.AbstractContextManager[None]:
        return self.store.editing(self.run)

    def record(self, environment: str) -> Environment:
        return self.recalled.get(environment) or self.run.environments[environment]

    def cells(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.run.cells}

    def budget(self, model: ModelSpec, meter: Meter | None = None) -> Budget:
        if model.command or model.family in self.outside_pool:
            meter = "process"
        meter = meter or self.meter or "allocator"
        return Budget(self.device.kind, meter, self.device.model_budget(model))

    @contextlib.contextmanager
    def workers(self, count: int | None = None) -> Iterator[ThreadPoolExecutor]:
        """Threads that each see one task through. Leaving by an exception ends every trial."""
        with ThreadPoolExecutor(count or self.slots.most, "", stop_on, (self.stop,)) as pool:
            try:
                yield pool
            except BaseException:
                self.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def each(
        self, task: Callable[[Item], object], items: Iterable[Item], count: int | None = None
    ) -> None:
        with self.workers(count) as pool:
            futures = [pool.submit(task, item) for item in items]
            for future in as_completed(futures):
                # A task that was stopped can end before the one whose error stopped it.
                with contextlib.suppress(StoppedError):
                    future.result()
            for future in futures:
                future.result()

    def holds_two(self) -> bool:
        """A card is never shared, and two cards are not one machine."""
        return not self.device.card and self.slots.most >= 2
