"""Finds a run's folder, and starts the run or takes it up again."""

import contextlib
import itertools
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from maxbatch import __version__
from maxbatch.device import host
from maxbatch.device.choose import Device, choose_device
from maxbatch.device.pool import WAIT_SECONDS, claim_cards
from maxbatch.engine import Progress
from maxbatch.engine.budgets import Budgets
from maxbatch.engine.engine import Engine
from maxbatch.engine.environment_pool import EnvironmentPool
from maxbatch.engine.forecast import Forecast
from maxbatch.engine.journal import Journal, Origin, RunEnded, RunStarted, read_journal
from maxbatch.engine.scheduler import Scheduler
from maxbatch.engine.trial_log import TrialLog
from maxbatch.errors import UserError
from maxbatch.matrix.specs import CellSpec, Matrix, Shard
from maxbatch.meters import make_meter
from maxbatch.results.digest import digest, private_digest
from maxbatch.results.format import Run
from maxbatch.results.store import JOURNAL, RESULTS, claim_folder, load, rendered_files, set_aside
from maxbatch.trial.launch import Forks
from maxbatch.units import count

RESULTS_ROOT = Path("results")
MOST_JOBS = MOST_FORK_SERVERS = 8
# For each trial that has a core, this many more may be asleep.
SLEEPERS = 4


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None
    jobs: int | None = None
    wait: float = WAIT_SECONDS  # for a card
    with_source: bool = False
    shard: Shard | None = None
    task: str = ""  # none for a sweep. Otherwise the command, and what it was asked
    earlier: tuple[Path, ...] = ()  # runs whose trials count here too
    origin: Origin | None = None


@contextlib.contextmanager
def open_engine(
    matrix: Matrix,
    chosen: Sequence[CellSpec],
    options: RunOptions,
    progress: Progress,
    nights: Collection[str] = (),
) -> Iterator[tuple[Engine, Path]]:
    """Refuses what cannot work before anything is written. No run in `nights` is resumed."""
    with contextlib.ExitStack() as stack:
        device, cards = choose_device(matrix.device, matrix.threads), None
        for model in matrix.models.values():
            device.model_budget(model)
        need = max((device.need(spec.model) for spec in chosen), default=0)
        if device.cards:
            cards = stack.enter_context(claim_cards(device.cards, need, options.wait, progress.say))
            device = Device(tuple(cards.cards))
        name = re.sub(r"[^\w.-]+", "-", matrix.path.stem).strip("-.") or "run"
        now = datetime.now(UTC)
        new = RunStarted(
            id=f"{name}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            started=now,
            matrix_id=private_digest(matrix.path.resolve(), options.shard, options.task),
            shard=options.shard,
            task=options.task,
            origin=options.origin,
        )
        folder = options.out or _default_folder(new, nights)
        stack.enter_context(claim_folder(folder))
        journal, start = _open_journal(folder, new, nights, progress)
        several = f"{len(device.cards)} x " if len(device.cards) > 1 else ""
        progress.say(
            f"{'Starting' if start is new else 'Resuming'} {folder}: {count(len(chosen), 'cell')} "
            f"on the {device.kind.upper()} ({several}{device.name})."
        )
        budget = max((device.model_budget(spec.model) for spec in chosen), default=0)
        largest = make_meter(device.kind, "allocator", budget).footprint
        room = max(host.free_memory() // largest, 1)
        cores = min(max(host.cores() // matrix.threads, 1), MOST_JOBS)
        given = min(len(device.cards), options.jobs or len(device.cards)) if cards else options.jobs
        scheduler = Scheduler(given or cores, min(given or cores * (1 + SLEEPERS), room))
        forks = Forks(min(room, MOST_FORK_SERVERS * (len(device.cards) or 1)))
        pool = EnvironmentPool(
            matrix, device, cards, forks, start.started, scheduler, journal, progress
        )
        stack.callback(pool.close)
        run = Run(
            **start.model_dump(exclude={"kind", "origin"}),
            maxbatch=__version__,
            matrix=matrix.path.name,
            layout=digest([cell.id for cell in matrix.cells]),
            baseline=matrix.baseline,
            threshold=matrix.threshold,
            machine=device.machine(),
        )
        trials = TrialLog(journal)
        for earlier in options.earlier:
            trials.borrow(earlier)
        forecast = Forecast(progress)
        scheduler.after_each = forecast.count
        yield Engine(run, pool, Budgets(pool, trials, matrix.meter), forecast), folder


def _open_journal(
    folder: Path, new: RunStarted, nights: Collection[str], progress: Progress
) -> tuple[Journal, RunStarted]:
    journal = Journal(folder)
    start = next((each for each in journal.earlier if isinstance(each, RunStarted)), None)
    public = load(folder) if (folder / RESULTS).exists() else None
    if not (start or public) and (files := rendered_files(folder)):
        raise UserError(f"{folder} has a {files[0].name} but no run. Choose another --out.")
    if public and public.has_history and public.id == folder.resolve().name:
        raise UserError(f"{folder} is a night of a history, which is never written again.")
    if start and not (public and public.id != start.id):
        has_ended = any(isinstance(each, RunEnded) and each.is_night for each in journal.earlier)
        is_open = not has_ended and start.id not in nights
        if is_open and (start.shard, start.task) != (new.shard, new.task):
            raise UserError(f"{folder} holds another shard or task. Choose another --out.")
        if is_open:
            return journal, start
    if earlier := public or start:
        progress.say(f"{earlier.id} is not resumed. {set_aside(folder, earlier.id)} keeps it.")
    journal = Journal(folder)
    journal.add(new)
    return journal, new


def _default_folder(new: RunStarted, nights: Collection[str]) -> Path:
    """That of the matrix's latest run if it is unfinished, or else a new one."""
    journals = sorted(RESULTS_ROOT.glob(f"*/{JOURNAL}"), key=lambda file: -file.stat().st_mtime)
    for folder in (file.parent.parent for file in journals):
        entries = read_journal(folder)
        start = next(entries, None)
        if isinstance(start, RunStarted) and start.matrix_id == new.matrix_id:
            is_over = any(isinstance(each, RunEnded) and each.finished for each in entries)
            if not is_over and start.id not in nights:
                return folder
            break
    name = new.id.rpartition("-")[0]
    name += f"-shard{new.shard[0]}" if new.shard else f"-{new.task.split()[0]}" if new.task else ""
    folders = (RESULTS_ROOT / f"{name}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
