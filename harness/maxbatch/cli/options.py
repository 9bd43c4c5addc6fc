"""The options that several commands take, and the matrix that they choose."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

from maxbatch import paths
from maxbatch.device.choose import choose_device
from maxbatch.device.pool import WAIT_SECONDS
from maxbatch.engine import Progress
from maxbatch.errors import UserError
from maxbatch.matrix.load import find_matrix, load_matrix, quick_matrix
from maxbatch.matrix.specs import Matrix

jobs_option = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="The most trials at once."
)
wait_option = click.option(
    "--wait",
    type=click.FloatRange(0, 7 * 86400),
    default=WAIT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a card that is in use.",
)
source_option = click.option(
    "--with-source",
    is_flag=True,
    help="Also publish your model's source, arguments, text values and logs, once scanned.",
)
history_option = click.option(
    "--history",
    type=Path,
    metavar="DIR",
    help="Compare each cell with its baseline in this folder of runs, and add the run to it.",
)

Command = TypeVar("Command", bound=Callable[..., int])


class Quick(NamedTuple):
    """What stands in for a matrix, beside a MODEL.py."""

    tensorflow: Sequence[str] = ()
    memory: str | None = None
    packages: Sequence[str] = ()

    def arguments(self) -> list[str]:
        named = {
            "--tensorflow": self.tensorflow,
            "--memory": [self.memory],
            "--with": self.packages,
        }
        return [
            word
            for name, values in named.items()
            for value in values
            if value
            for word in (name, value)
        ]


def quick_options(command: Command) -> Command:
    with_model = "With MODEL.py:"
    options = (
        click.option(
            "--with",
            "packages",
            multiple=True,
            metavar="REQUIREMENT",
            help=f"{with_model} a package that it needs. Repeatable.",
        ),
        click.option("--memory", metavar="SIZE", help=f"{with_model} the budget."),
        click.option(
            "--tensorflow",
            multiple=True,
            metavar="A,B",
            help=f"{with_model} the versions to compare.",
        ),
    )
    for option in options:
        command = option(command)
    return command


def default_matrix() -> Path:
    return paths.MATRICES / f"{choose_device('auto').kind}.yaml"


def chosen_matrix(
    typed: str | None, progress: Progress | None, quick: Quick | None = None
) -> Matrix:
    if quick and typed and typed.endswith(".py"):
        return quick_matrix(Path(typed), *quick)
    if quick and any(quick):
        raise UserError(
            "--tensorflow, --memory and --with go with a MODEL.py. A matrix has its own."
        )
    if typed is not None:
        return load_matrix(find_matrix(typed))
    path = default_matrix()
    if progress:
        has = "has a GPU" if path.stem == "gpu" else "has no GPU"
        progress.say(f"No matrix given, and this machine {has}: using matrices/{path.name}.")
    return load_matrix(path)
