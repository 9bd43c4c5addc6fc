"""maxbatch sweep"""

import contextlib
import re
from pathlib import Path

import click

from maxbatch.cli.options import (
    Quick,
    chosen_matrix,
    history_option,
    jobs_option,
    quick_options,
    source_option,
    wait_option,
)
from maxbatch.cli.summary import bisect_commands, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.engine.start import RunOptions
from maxbatch.errors import UserError
from maxbatch.matrix.specs import Shard
from maxbatch.results.store import REPORT, load
from maxbatch.sweep import SweepOptions, run_sweep


def _shard(typed: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", typed)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"'{typed}' is not I/N with I from 1 to N, such as 1/3.")
    return int(found[1]), int(found[2])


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
@click.option("--shard", type=_shard, metavar="I/N", help="Only the Ith of N parts, from 1.")
@click.option(
    "--against", type=Path, metavar="RUN", help="Also compare each cell with itself in RUN."
)
@history_option
@jobs_option
@wait_option
@source_option
@quick_options
@gate_option
def command(
    typed: str | None,
    out: Path | None,
    environments: tuple[str, ...],
    models: tuple[str, ...],
    shard: Shard | None,
    against: Path | None,
    history: Path | None,
    jobs: int | None,
    wait: float,
    with_source: bool,
    tensorflow: tuple[str, ...],
    memory: str | None,
    packages: tuple[str, ...],
    gate: bool,
) -> int:
    """Measure every cell of MATRIX, compare them, and write the report."""
    console, quick = make_console(), Quick(tensorflow, memory, packages)
    with show_progress(console) as progress:
        matrix = chosen_matrix(typed, progress, quick)
        how = RunOptions(out, jobs, wait, with_source, shard)
        options = SweepOptions(how, environments, models, against, history, gate)
        folder = run_sweep(matrix, options, progress)
    run = load(folder)
    print_summary(console, run, folder / REPORT)
    for line in bisect_commands(run, folder, [typed or matrix.path.stem, *quick.arguments()]):
        console.print(f"To find the cause: {line}", soft_wrap=True)
    return exit_code(console, run, gate=gate)


def environment_names(arguments: list[str], folder: Path) -> list[str]:
    """Those that a sweep with `arguments` would have; none where it would report an error."""
    given = command.make_context("sweep", arguments, resilient_parsing=True).params
    quick = Quick(given["tensorflow"] or (), given["memory"], given["packages"] or ())
    with contextlib.suppress(UserError, OSError), contextlib.chdir(folder):
        return list(chosen_matrix(given["typed"], None, quick).environments)
    return []
