"""Finds a run's folder, and starts the run or takes it up again."""

import itertools
import re
from datetime import UTC, datetime
from pathlib import Path

from maxbatch import __version__
from maxbatch.device.choose import Device
from maxbatch.matrix.specs import Matrix
from maxbatch.results.digest import private_digest
from maxbatch.results.format import Run
from maxbatch.results.scrub import Scrubber
from maxbatch.results.store import unfinished_run

RESULTS_ROOT = Path("results")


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


def _matrix_id(matrix: Matrix) -> str:
    return private_digest(matrix.path.resolve())


def _new_id(matrix: Matrix, now: datetime) -> str:
    name = re.sub(r"[^\w.-]+", "-", scrubber_for(matrix).text(matrix.path.stem)).strip("-.")
    return f"{name or 'run'}-{now:%Y%m%d-%H%M%S}"


def default_folder(matrix: Matrix) -> Path:
    if folder := unfinished_run(RESULTS_ROOT, _matrix_id(matrix)):
        return folder
    name = _new_id(matrix, datetime.now(UTC))
    folders = (RESULTS_ROOT / f"{name}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def start_run(matrix: Matrix, device: Device, previous: Run | None) -> Run:
    """A resumed run keeps its start, which is the "today" of its environments."""
    now = datetime.now(UTC)
    return Run(
        id=previous.id if previous else _new_id(matrix, now),
        maxbatch=__version__,
        matrix=matrix.path.name,
        matrix_id=_matrix_id(matrix),
        started=previous.started if previous else now,
        baseline=matrix.baseline,
        threshold=matrix.threshold,
        machine=device.machine(),
        environments=previous.environments if previous else {},
        cells=previous.cells if previous else [],
    )
