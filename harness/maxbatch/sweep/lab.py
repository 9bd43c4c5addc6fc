"""What the steps of a sweep share."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from maxbatch.device import host
from maxbatch.device.choose import Device
from maxbatch.matrix.specs import CellSpec, Matrix, ModelSpec
from maxbatch.results.format import Cell, Meter, Run
from maxbatch.results.store import Store
from maxbatch.sweep.progress import Progress
from maxbatch.trial.outcome import Budget
from maxbatch.trial.runner import Runner, footprint

MOST_JOBS = 8


@dataclass
class Lab:
    matrix: Matrix
    chosen: list[CellSpec]
    device: Device
    run: Run
    store: Store
    progress: Progress
    jobs: int | None
    runners: dict[str, Runner] = field(default_factory=dict)
    meter: Meter | None = None  # the matrix's, once it is settled
    outside_pool: dict[str, str] = field(default_factory=dict)  # a model family, and why
    stop: threading.Event = field(default_factory=threading.Event)

    def editing(self) -> contextlib.AbstractContextManager[None]:
        return self.store.editing(self.run)

    def cells(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.run.cells}

    def budget(self, model: ModelSpec, meter: Meter | None = None) -> Budget:
        if model.command or model.family in self.outside_pool:
            meter = "process"
        meter = meter or self.meter or "allocator"
        return Budget(self.device.kind, meter, self.device.model_budget(model))

    @contextlib.contextmanager
    def workers(
        self, *, sleepers: bool = True, count: int | None = None
    ) -> Iterator[ThreadPoolExecutor]:
        """Threads that each wait on one trial. Leaving by an exception ends every trial."""
        with ThreadPoolExecutor(count or self._job_count(sleepers)) as pool:
            try:
                yield pool
            except BaseException:
                self.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def holds_two(self) -> bool:
        return self.jobs != 1 and self._room() >= 2

    def _room(self) -> int:
        """How many trials the memory has room for. A card is never shared."""
        largest = max(footprint(self.budget(spec.model)) for spec in self.chosen)
        return 1 if self.device.card else host.free_memory() // largest

    def _job_count(self, sleepers: bool) -> int:
        # A trial keeps its cores busy, except for the 10 s that the pool sleeps before an OOM.
        at_once = host.cores() // self.matrix.threads + (sleepers and self.meter != "process")
        return max(1, min(self.jobs or min(at_once, MOST_JOBS), self._room()))
