"""maxbatch accept"""

from pathlib import Path

import click

from maxbatch.publish.history import accept


@click.command()
@click.argument("history", type=Path)
@click.option("--why", required=True, metavar="TEXT", help="The reason, which reports will show.")
def command(history: Path, why: str) -> None:
    """Accept what failed the gate in the newest run of HISTORY, and move those baselines to it."""
    accepted = accept(history, why)
    click.echo(f"{accepted.run} now settles the baseline of: {', '.join(accepted.cells)}")
