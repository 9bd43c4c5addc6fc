"""Which matrix a command works on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

from maxbatch import paths
from maxbatch.device.choose import choose_device
from maxbatch.engine.progress import Progress
from maxbatch.errors import UserError
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.quick import quick_matrix
from maxbatch.matrix.specs import Matrix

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
