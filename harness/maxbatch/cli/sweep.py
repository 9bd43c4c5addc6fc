"""maxbatch sweep"""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from maxbatch.cli.options import MatrixChoice, history_option, measuring_options, repeatable
from maxbatch.cli.summary import exit_code, gate_option, print_next_step, print_summary
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.engine.start import RunOptions
from maxbatch.matrix.specs import Shard
from maxbatch.results.store import REPORT, load
from maxbatch.sweep import SweepOptions, run_sweep


def _shard(typed: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", typed)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"'{typed}' is not I/N with I from 1 to N, such as 1/3.")
    return int(found[1]), int(found[2])


@click.command()
@repeatable("--env", "environments", "NAME", "Only this environment.")
@repeatable("--model", "models", "NAME", "Only this model.")
@click.option("--shard", type=_shard, metavar="I/N", help="Only the Ith of N parts, from 1.")
@click.option("--against", type=Path, metavar="RUN", help="Also compare each cell with RUN's.")
@history_option
@gate_option
@measuring_options
def command(choice: MatrixChoice, options: RunOptions, shard: Shard | None, **given: Any) -> int:
    """Measure every cell of MATRIX, compare them, and write the report."""
    console, sweep = make_console(), SweepOptions(replace(options, shard=shard), **given)
    with show_progress(console) as progress:
        matrix = choice.load(progress.say)
        folder = run_sweep(matrix, sweep, progress)
    run = load(folder)
    print_summary(console, run, folder / REPORT)
    code = exit_code(console, run, gate=sweep.gate)
    print_next_step(console, run, folder)
    return code


def environment_names(arguments: list[str], folder: Path) -> list[str]:
    """Those that a sweep with `arguments` would have; none where it would report an error."""
    # The sweep meets any error again, and gives it its own exit code, where nox would give 1.
    with contextlib.suppress(Exception), contextlib.chdir(folder):
        given = command.make_context("sweep", arguments, resilient_parsing=True).params
        choice = MatrixChoice.taken_from(given)
        return list(choice.load(lambda _: None).environments)
    return []
