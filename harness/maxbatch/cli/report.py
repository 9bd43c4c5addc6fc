"""maxbatch report"""

from pathlib import Path

import click

from maxbatch.cli.summary import NO_RESULT, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console
from maxbatch.report.html import write_report
from maxbatch.results.store import load


@click.command()
@click.argument("path", metavar="RUN", type=Path)
@click.option("--out", type=Path, metavar="DIR", help="Where to write. Default: the run's folder.")
@gate_option
def command(path: Path, out: Path | None, gate: bool) -> int:
    """Render the report of a stored RUN again."""
    run = load(path)
    folder = out or (path if path.is_dir() else path.parent)
    folder.mkdir(parents=True, exist_ok=True)
    print_summary(make_console(), run, write_report(run, folder))
    code = exit_code(run, {cell.id for cell in run.cells}, gate=gate)
    return code or (NO_RESULT if gate and not run.finished else 0)
