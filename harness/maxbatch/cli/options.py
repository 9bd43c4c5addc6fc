"""The options that several commands take, and the matrix that they choose."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from maxbatch import paths
from maxbatch.device.choose import choose_device
from maxbatch.device.pool import WAIT_SECONDS
from maxbatch.engine.journal import Origin
from maxbatch.engine.start import RunOptions
from maxbatch.environments.compatibility import matrix_for
from maxbatch.errors import UserError
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.quick import SUFFIXES, QuickOptions, quick_matrix
from maxbatch.matrix.specs import Matrix

Command = TypeVar("Command", bound=Callable[..., Any])

history_option = click.option(
    "--history",
    type=Path,
    metavar="DIR",
    help="Compare each cell with its baseline in this folder of runs, and add the run to it.",
)


def repeatable(flag: str, name: str, metavar: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=f"{text} Repeatable.")


def default_matrix() -> Path:
    card = choose_device("auto").card
    return paths.MATRICES / f"{matrix_for(card) if card else 'cpu'}.yaml"


class MatrixChoice(NamedTuple):
    """A matrix by name, or a model's file with the options that stand in for one."""

    typed: str | None = None
    quick: QuickOptions = QuickOptions()

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> "MatrixChoice":
        fields = {name: value for name in QuickOptions._fields if (value := given.pop(name))}
        return cls(given.pop("typed"), QuickOptions(**fields))

    def load(self, say: Callable[[str], None]) -> Matrix:
        matrix = self._load(say)
        for use, place in matrix.batch_places.items():
            say(f"The batch of {Path(use).name} is {place}.")
        return matrix

    def origin(self) -> Origin:
        return Origin(folder=Path.cwd(), matrix=self.typed, options=self.quick._asdict())

    def _load(self, say: Callable[[str], None]) -> Matrix:
        if self.typed and self.typed.lower().endswith(SUFFIXES):
            return quick_matrix(Path(self.typed), self.quick)
        if flag := next(self.quick.arguments(), "").partition("=")[0]:
            raise UserError(f"{flag} goes with a MODEL.py or a notebook. A matrix has its own.")
        if self.typed is not None:
            return load_matrix(find_matrix(self.typed))
        path = default_matrix()
        has = "has no GPU" if path.stem == "cpu" else "has a GPU"
        say(f"No matrix given, and this machine {has}: using matrices/{path.name}.")
        return load_matrix(path)


def measuring_options(command: Callable[..., int]) -> Callable[..., int]:
    """Those of each command that measures. It gets them as a MatrixChoice and RunOptions."""

    @click.argument("typed", metavar="[MATRIX | MODEL.py]", required=False)
    @click.option("--out", type=Path, metavar="DIR", help="The run's folder. The same one resumes.")
    @click.option("--jobs", type=click.IntRange(1), metavar="N", help="The most trials at once.")
    @click.option(
        "--wait",
        type=click.FloatRange(0, 7 * 86400),
        default=WAIT_SECONDS,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for a card that is in use.",
    )
    @click.option(
        "--with-source",
        is_flag=True,
        help="Also publish your model's source, arguments, text values and logs, once scanned.",
    )
    @repeatable("--tensorflow", "tensorflow", "A,B", "With MODEL.py: the versions to compare.")
    @repeatable("--torch", "torch", "A,B", "The same for PyTorch.")
    @repeatable("--jax", "jax", "A,B", "The same for JAX.")
    @repeatable("--requirements", "requirements", "A,B", "The same for dependency files.")
    @repeatable("--refs", "refs", "A,B", "The same for git refs. A dot is the working tree.")
    @click.option(
        "--batch-name", metavar="NAME", help="With a script: its batch's option or constant."
    )
    @click.option("--args", metavar="TEXT", help="With a script: its other arguments.")
    @click.option("--memory", metavar="SIZE", help="With MODEL.py: the budget.")
    @repeatable("--with", "packages", "REQUIREMENT", "With MODEL.py: a package that it needs.")
    @functools.wraps(command)
    def bundled(**given: Any) -> int:
        choice = MatrixChoice.taken_from(given)
        options = RunOptions(**{n: given.pop(n) for n in ("out", "jobs", "wait", "with_source")})
        return command(choice, replace(options, origin=choice.origin()), **given)

    return bundled
