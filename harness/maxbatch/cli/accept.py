"""maxbatch accept"""

from pathlib import Path

import click

from maxbatch.history.nights import accept


@click.command()
@click.argument("history", type=Path)
@click.option("--why", required=True, metavar="TEXT", help="The reason, which reports will show.")
def command(history: Path, why: str) -> None:
    """Accept the regressions of the newest run in HISTORY, which becomes their baseline."""
    accepted = accept(history, why)
    click.echo(f"{accepted.run} is now the baseline of: {', '.join(accepted.cells)}")
