"""Finds a run's folder, and starts the run or takes it up again."""

import contextlib
import itertools
import re
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from maxbatch import __version__
from maxbatch.device.choose import Device, choose_device
from maxbatch.device.pool import WAIT_SECONDS, claim
from maxbatch.errors import UserError
from maxbatch.matrix.specs import CellSpec, Matrix, Shard
from maxbatch.results.digest import digest, private_digest
from maxbatch.results.format import Run
from maxbatch.results.scrub import Scrubber
from maxbatch.results.store import open_store, unfinished_run
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.progress import Progress

RESULTS_ROOT = Path("results")


@dataclass(frozen=True)
class Resources:
    jobs: int | None = None
    wait: float = WAIT_SECONDS  # for a card


@contextlib.contextmanager
def open_lab(
    matrix: Matrix,
    chosen: list[CellSpec],
    folder: Path,
    resources: Resources,
    progress: Progress,
    shard: Shard | None = None,
    archived: Collection[str] = (),
    task: str = "",
) -> Iterator[Lab]:
    """Refuses what cannot work before anything is installed or written.

    A finished run whose id is `archived` is safe in a history, and a new one takes its folder.
    `task` is empty for a sweep, and tells one bisection from another.
    """
    with contextlib.ExitStack() as leases:
        device, deck = choose_device(matrix.device, matrix.threads), None
        for model in matrix.models.values():
            device.model_budget(model)
        need = max((device.need(spec.model) for spec in chosen), default=0)
        if device.cards:
            deck = leases.enter_context(claim(device.cards, need, resources.wait, progress.say))
            device = Device(tuple(deck.cards))
        store = leases.enter_context(open_store(folder, scrubber_for(matrix)))
        previous = store.previous()
        if previous and previous.finished and previous.id in archived:
            previous = None
        if previous and (previous.shard != shard or previous.task != task):
            raise UserError(f"{folder} holds another shard or a bisection. Choose another --out.")
        several = f"{len(device.cards)} x " if len(device.cards) > 1 else ""
        progress.say(
            f"{'Resuming' if previous else 'Starting'} {folder}: {len(chosen)} of "
            f"{len(matrix.cells)} cells on the {device.kind.upper()} ({several}{device.name})."
        )
        run = start_run(matrix, device, previous, shard, task)
        lab = Lab(matrix, chosen, device, deck, run, store, progress, resources.jobs, leases)
        with contextlib.closing(lab):
            yield lab


def scrubber_for(matrix: Matrix) -> Scrubber:
    environments, models = matrix.environments.values(), matrix.models.values()
    folders = {spec.file.parent: "<models>" for spec in models if spec.file}
    folders |= {s.interpreter.parent.parent: "<python>" for s in environments if s.interpreter}
    named = [pair for spec in environments for pair in spec.variables.items()]
    named += [pair for spec in models for pair in spec.params.items() if isinstance(pair[1], str)]
    for command in filter(None, (spec.command for spec in models)):
        # As in `--token=abc` and `--token abc`.
        words = [word for argument in command for word in argument.split("=", 1)]
        named += [
            pair
            for pair in itertools.pairwise(words)
            if pair[0].startswith("-") and pair[1][:1] not in "-{"
        ]
    return Scrubber(folders | {matrix.folder: "<matrix>"}, named)


def _matrix_id(matrix: Matrix, shard: Shard | None, task: str) -> str:
    return private_digest(matrix.path.resolve(), *filter(None, [shard, task]))


def _new_id(matrix: Matrix, now: datetime) -> str:
    name = re.sub(r"[^\w.-]+", "-", scrubber_for(matrix).text(matrix.path.stem)).strip("-.")
    return f"{name or 'run'}-{now:%Y%m%d-%H%M%S}"


def default_folder(matrix: Matrix, shard: Shard | None = None, task: str = "") -> Path:
    if folder := unfinished_run(RESULTS_ROOT, _matrix_id(matrix, shard, task)):
        return folder
    name = _new_id(matrix, datetime.now(UTC))
    name += f"-shard{shard[0]}" if shard else "-bisect" if task else ""
    folders = (RESULTS_ROOT / f"{name}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def start_run(
    matrix: Matrix, device: Device, previous: Run | None, shard: Shard | None, task: str
) -> Run:
    """A resumed run keeps its start, which is the "today" of its environments."""
    now = datetime.now(UTC)
    return Run(
        id=previous.id if previous else f"{_new_id(matrix, now)}-{secrets.token_hex(3)}",
        maxbatch=__version__,
        matrix=matrix.path.name,
        matrix_id=_matrix_id(matrix, shard, task),
        shard=shard,
        task=task,
        layout=digest([cell.id for cell in matrix.cells]),
        started=previous.started if previous else now,
        baseline=matrix.baseline,
        threshold=matrix.threshold,
        machine=device.machine(),
        environments=previous.environments if previous else {},
        cells=previous.cells if previous else [],
        earlier=previous.earlier if previous else {},
        scripts=previous.scripts if previous else [],
    )
