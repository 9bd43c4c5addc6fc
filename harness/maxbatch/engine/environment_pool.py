"""The environments of a run: their records, and a runner for each that is installed."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from maxbatch.device.choose import Device
from maxbatch.device.pool import GpuPool
from maxbatch.engine import Progress
from maxbatch.engine.journal import EnvironmentBuilt, Journal
from maxbatch.engine.scheduler import Job, Scheduler
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.ensure import InstalledEnvironment, ensure_environment
from maxbatch.environments.locked import parse_lock
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.results.digest import digest
from maxbatch.results.format import Environment
from maxbatch.trial.launch import Forks
from maxbatch.trial.outcome import excerpt
from maxbatch.trial.runner import Runner

Built = InstalledEnvironment | UnavailableError


@dataclass
class EnvironmentPool:
    matrix: Matrix
    device: Device
    cards: GpuPool | None
    forks: Forks
    today: datetime
    scheduler: Scheduler
    journal: Journal
    progress: Progress
    is_temporary: bool = False  # one that the cache lacks is removed again once it is released
    records: dict[str, Environment] = field(default_factory=dict)
    runners: dict[str, Runner] = field(default_factory=dict)
    expected: dict[str, Environment] = field(default_factory=dict)  # of those being rebuilt
    _leases: dict[str, contextlib.ExitStack] = field(default_factory=dict)
    _waiting: dict[str, list[Callable[[], None]]] = field(default_factory=dict)
    _builds: dict[str, Job] = field(default_factory=dict)

    def __post_init__(self) -> None:
        built = (each.record for each in self.journal.earlier if isinstance(each, EnvironmentBuilt))
        self._stored = {record.spec_hash: record for record in built}

    def record(self, spec: EnvironmentSpec) -> Environment | None:
        """As it was built now, or else earlier in this run."""
        spec_hash = self._hash(spec)
        if spec.name in self.records and self.records[spec.name].spec_hash != spec_hash:
            self.release(spec.name)  # a bisection has another environment by this name now
            del self.records[spec.name]
        if spec.name not in self.records and (stored := self._stored.get(spec_hash)):
            self.records[spec.name] = stored
        return self.records.get(spec.name)

    def install_all(self, specs: Iterable[EnvironmentSpec]) -> None:
        for spec in specs:
            self.install(spec, lambda: None)
        if any(self._waiting.values()):
            self.scheduler.run()

    def install(self, spec: EnvironmentSpec, then: Callable[[], None]) -> None:
        """`then` is called once it has a runner or a problem, unless it has one already."""
        self.start_building(spec)
        if spec.name in self._builds:
            self._builds[spec.name].is_awaited = True
            self._waiting.setdefault(spec.name, []).append(then)

    def start_building(self, spec: EnvironmentSpec) -> None:
        """Nothing waits for it, until `install` asks for it."""
        self.record(spec)
        if spec.name not in self._leases:
            self._leases[spec.name] = contextlib.ExitStack()
            lenders = [runner.installed.python.parents[1] for runner in self.runners.values()]
            build = functools.partial(self._build, spec, lenders if self.is_temporary else None)
            job = Job("build", lambda _: build(), functools.partial(self._take, spec))
            job.is_awaited = False
            self._builds[spec.name] = self.scheduler.submit(job)

    def release(self, name: str) -> None:
        if name in self._builds:  # `_take` comes back here
            return self._builds[name].cancelled.set()
        if runner := self.runners.pop(name, None):
            self.forks.drop(runner.installed.python)
        self._leases.pop(name, contextlib.ExitStack()).close()

    def close(self) -> None:
        self.scheduler.stop()
        self._builds.clear()
        self.forks.close()
        with ThreadPoolExecutor() as threads:  # a temporary TensorFlow is 15,000 files to remove
            list(threads.map(self.release, list(self._leases)))

    def _hash(self, *parts: object) -> str:
        device, driver = self.device, self.device.card and self.device.card.driver
        hardware = device.name, device.instructions, device.threads, driver
        return digest(*parts, self.matrix.folder, *hardware)

    def _build(self, spec: EnvironmentSpec, lenders: list[Path] | None) -> Built:
        self.progress.update(spec.name, "building the environment")
        matrix = replace(self.matrix, environments=self.matrix.environments | {spec.name: spec})
        where = self.device.kind, self.today, self.device.card, lenders
        try:
            return self._leases[spec.name].enter_context(ensure_environment(matrix, spec, *where))
        except UnavailableError as error:
            return error

    def _take(self, spec: EnvironmentSpec, built: Built | None) -> None:
        waiting = self._waiting.pop(spec.name, [])
        if self._builds.pop(spec.name).cancelled.is_set() or built is None:
            self.release(spec.name)
            self.progress.finish(spec.name, "")
            for then in waiting:  # it came to be wanted after all
                self.install(spec, then)
            return
        if isinstance(built, UnavailableError):
            record = Environment(problem=built.summary, log=excerpt(built.detail))
            record.spec_hash = self._hash(spec)
        else:
            record = self._describe(spec, built)
            self.journal.add(EnvironmentBuilt(record=record))
            place = self.device, self.cards, self.forks, spec.place(self.matrix.folder)
            self.runners[spec.name] = Runner(built, *place, spec)
            if _contents(self.expected.get(spec.name, record)) != _contents(record):
                record.problem = "Its packages are no longer as they were."
        self.records[spec.name] = record
        for note in () if self.is_temporary else record.notes:  # the ends have said them
            self.progress.say(f"{spec.name}: {note}")
        ready = f"ready: Python {record.python}, {len(record.packages)} packages"
        state = f"unavailable: {record.problem}" if record.problem else ready
        self.progress.finish(spec.name, state)
        for then in waiting:
            then()

    def _describe(self, spec: EnvironmentSpec, built: InstalledEnvironment) -> Environment:
        asked = {"cuda": spec.cuda, "cudnn": spec.cudnn, "as_is": spec.user_managed and "yes"}
        unused = not self.cards and (spec.cuda or spec.cudnn or spec.cuda_home or spec.cudnn_home)
        notes = ["Its CUDA and cuDNN play no part on a CPU."] if unused else []
        ref = spec.checkout
        return Environment(
            python=built.inventory.python,
            packages=built.inventory.packages,
            lock=built.lock.replace(ref.root.as_uri(), ref.tree.as_uri()) if ref else built.lock,
            commit=ref.commit if ref else "",
            as_of=built.as_of,
            variables=spec.variables,
            framework=built.framework,
            switches=spec.switches,
            preludes=[each.name for each in spec.preludes],
            cuda=built.cuda.described,
            asked={key: value for key, value in asked.items() if value},
            notes=[*built.notes, *built.cuda.notes, *notes],
            spec_hash=self._hash(spec),
            # It is the same however it was asked for, as by a pin and then by a run's lock.
            cache_key=self._hash(
                built.content, replace(spec.apart_from_packages(), backend=built.framework)
            ),
        )


def _contents(record: Environment) -> object:
    return record.packages, sorted(each.content for each in parse_lock(record.lock) if each.content)
