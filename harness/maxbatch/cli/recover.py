"""maxbatch recover"""

from typing import Any

import click

from maxbatch.cli.options import MatrixChoice, measuring_options
from maxbatch.cli.summary import NO_RESULT, print_remedies
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.engine.start import RunOptions
from maxbatch.remedy.recovery import Wish, run_recovery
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
