"""maxbatch sweep"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import click

from maxbatch.cli.matrices import chosen_matrix, default_matrix
from maxbatch.cli.summary import NO_RESULT, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.errors import UserError
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.quick import quick_matrix
from maxbatch.matrix.specs import Matrix
from maxbatch.results.store import REPORT, load
from maxbatch.sweep.conductor import Options, sweep


@click.command()
@click.argument("typed", metavar="[MATRIX | MODEL.py]", required=False)
@click.option("--out", type=Path, metavar="DIR", help="The run's folder. The same folder resumes.")
@click.option(
    "--env",
    "environments",
    multiple=True,
    metavar="NAME",
    help="Only this environment. Repeatable.",
)
@click.option(
    "--model", "models", multiple=True, metavar="NAME", help="Only this model. Repeatable."
)
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="The most trials at once on a CPU."
)
@click.option(
    "--tensorflow", multiple=True, metavar="A,B", help="With MODEL.py: the versions to compare."
)
@click.option("--memory", metavar="SIZE", help="With MODEL.py: the budget.")
@click.option(
    "--with",
    "packages",
    multiple=True,
    metavar="REQUIREMENT",
    help="With MODEL.py: a package that it needs. Repeatable.",
)
@gate_option
def command(
    typed: str | None,
    out: Path | None,
    environments: tuple[str, ...],
    models: tuple[str, ...],
    jobs: int | None,
    tensorflow: tuple[str, ...],
    memory: str | None,
    packages: tuple[str, ...],
    gate: bool,
) -> int:
    """Measure every cell of MATRIX, compare them, and write the report."""
    console = make_console()
    with show_progress(console) as progress:
        matrix = _quick(typed, tensorflow, memory, packages) or chosen_matrix(typed, progress)
        folder = sweep(matrix, Options(out, environments, models, jobs), progress)
    run = load(folder)
    print_summary(console, run, folder / REPORT)
    chosen = {cell.id: cell.model for cell in matrix.select(environments, models)}
    judged = {(c.before.cell, c.after.cell, c.metric) for c in run.comparisons}
    unjudged = any(
        (*pair, metric) not in judged
        for pair in matrix.pairs()
        if pair[1] in chosen
        for metric in chosen[pair[1]].measure
    )
    return exit_code(run, chosen, gate=gate) or (NO_RESULT if gate and unjudged else 0)


def _quick(
    typed: str | None, tensorflow: Sequence[str], memory: str | None, packages: Sequence[str]
) -> Matrix | None:
    if typed and typed.endswith(".py"):
        return quick_matrix(Path(typed), tensorflow, memory, packages)
    if tensorflow or memory or packages:
        raise UserError(
            "--tensorflow, --memory and --with go with a MODEL.py. A matrix has its own."
        )
    return None


def environment_names(arguments: list[str], folder: Path) -> list[str]:
    """Those that a sweep with `arguments` would have; none where it would report an error."""
    given = command.make_context("sweep", arguments, resilient_parsing=True).params
    typed = given["typed"]
    with contextlib.suppress(UserError, OSError), contextlib.chdir(folder):
        matrix = _quick(typed, given["tensorflow"] or (), given["memory"], given["packages"] or ())
        matrix = matrix or load_matrix(find_matrix(typed) if typed else default_matrix())
        return list(matrix.environments)
    return []
