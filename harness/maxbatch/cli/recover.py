"""maxbatch recover"""

from typing import Any

import click
from rich.console import Console

from maxbatch.cli.options import MatrixChoice, measuring_options
from maxbatch.cli.summary import NO_RESULT, make_table
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.engine.start import RunOptions
from maxbatch.remedy.recovery import Wish, run_recovery
from maxbatch.report import remedies
from maxbatch.results.format import Run
from maxbatch.results.store import REPORT, load


@click.command()
@click.option("--model", metavar="NAME", required=True, help="The model that no longer fits.")
@click.option("--env", "environment", metavar="ENV", required=True, help="Where. May be RUN:ENV.")
@click.option(
    "--target",
    type=click.IntRange(1, 10**15),
    metavar="SIZE",
    help="The size to reach. Default: the baseline's largest.",
)
@measuring_options
def command(choice: MatrixChoice, options: RunOptions, **given: Any) -> int:
    """Try ways to get a batch back, and rank those that work."""
    console = make_console()
    with show_progress(console) as progress:
        folder = run_recovery(choice.load(progress.say), Wish(**given), options, progress)
    run = load(folder)
    if run.recovery:
        print_remedies(console, run)
    for line in (*run.notes, f"Report: {folder / REPORT}"):
        console.print(line, soft_wrap=True)
    return 0 if run.finished else NO_RESULT


def print_remedies(console: Console, run: Run) -> None:
    """The lines to type are not indented or folded, so that they can be pasted."""
    for remedy in run.remedies:
        console.print(f"\n{remedy.name}: {remedy.summary}", style="bold", soft_wrap=True)
        console.print(remedy.how, soft_wrap=True)
    console.print()
    for each in run.recovery.tried if run.recovery else ():
        console.print(f"No help: {each.name}. {each.reason}", style="dim", soft_wrap=True)
    if run.remedies:
        table = make_table(console, "Remedy", *remedies.headings(run))
        for remedy in run.remedies:
            table.add_row(remedy.name, *remedies.columns(remedy))
        console.print(table)
    console.print(remedies.headline(run), style="bold", soft_wrap=True)
    if advice := remedies.accumulation(run):
        console.print(advice, soft_wrap=True)
