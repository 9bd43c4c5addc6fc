"""Options that several commands take."""

from pathlib import Path

import click

from maxbatch.device.pool import WAIT_SECONDS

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
