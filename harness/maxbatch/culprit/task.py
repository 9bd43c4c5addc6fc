"""The frame of a run that asks about one model: a bisection, a recovery or an investigation."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import EnvironmentComparer
from maxbatch.engine import Progress
from maxbatch.engine.start import RunOptions, open_engine
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError
from maxbatch.finish import Publisher
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, Matrix, ModelSpec
from maxbatch.scripts.confirm import try_scripts


@dataclass
class Task:
    comparer: EnvironmentComparer
    candidates: Candidates
    publisher: Publisher
    failures: list[Exception] = field(default_factory=list)

    @contextlib.contextmanager
    def part(self, failed: str) -> Iterator[None]:
        """A failure becomes a note that starts with `failed`, and the task goes on."""
        try:
            yield
        except UnavailableError as error:
            self.comparer.run.notes.append(f"{failed} {error.summary}")
            self.publisher.detail = error.detail
            self.failures.append(error)
        except (UserError, OSError):  # as when the disk is full, which every part would meet
            raise
        except Exception as error:
            self.comparer.run.notes.append(f"{failed} It met an unexpected error.")
            self.failures.append(error)

    def write_scripts(self) -> None:
        try_scripts(self.comparer.engine, self.publisher.exporter(), {})


@contextlib.contextmanager
def open_task(
    matrix: Matrix,
    model: ModelSpec,
    ends: Sequence[EnvironmentSpec],
    options: RunOptions,
    progress: Progress,
) -> Iterator[Task]:
    """The report is written however it ends. An unexpected error is raised after the last part."""
    cells = [CellSpec(end, model) for end in ends]
    with open_engine(matrix, cells, options, progress) as (engine, folder):
        comparer = EnvironmentComparer(engine, model)
        task = Task(comparer, Candidates(comparer), Publisher(engine, folder, options.with_source))
        engine.run.baseline = ends[0].name
        with task.publisher.at_end():
            yield task
            engine.run.finished = not task.failures
            for error in (each for each in task.failures if not isinstance(each, UnavailableError)):
                raise error
