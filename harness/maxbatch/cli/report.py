"""maxbatch report"""

from pathlib import Path

import click

from maxbatch.cli.options import history_option
from maxbatch.cli.summary import NO_RESULT, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console
from maxbatch.errors import UserError
from maxbatch.history.join import join
from maxbatch.history.merge import merge
from maxbatch.history.nights import read_history
from maxbatch.report.files import narrow, write_report
from maxbatch.results.format import Run
from maxbatch.results.store import RESULTS, load, rendered_files, write_whole


@click.command()
@click.argument("paths", metavar="RUN...", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, metavar="DIR", help="Where to write. Default: the run's folder.")
@click.option("--finding", metavar="N", help="Only this one: its number, its cell or its model.")
@history_option
@gate_option
def command(
    paths: tuple[Path, ...], out: Path | None, finding: str | None, history: Path | None, gate: bool
) -> int:
    """Merge, judge and render stored runs. A RUN is a folder, its results.json or its report."""
    parts = [load(path) for path in paths]
    own = {part.id for part in parts}
    if not out and (len(own) > 1 or parts[0].shard):
        raise UserError("A merged run needs a folder of its own. Give --out.")
    run = merge(parts)
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    folder = out or (home / "finding" if finding else home)
    _check_free(folder, run, merged=run.id not in own)
    if history:
        join(run, read_history(history))
    shown = narrow(run, finding) if finding else run
    folder.mkdir(parents=True, exist_ok=True)
    if run.id not in own and not finding:
        write_whole(folder / RESULTS, run.model_dump_json(indent=1) + "\n")
    print_summary(make_console(), shown, write_report(shown, folder))
    code = exit_code(shown, {cell.id for cell in shown.cells}, gate=gate)
    return code or (NO_RESULT if not run.finished and (gate or parts[0].shard) else 0)


def _check_free(folder: Path, run: Run, *, merged: bool) -> None:
    """A report can always be made again from its run. Anything else might be the only copy."""
    if (folder / RESULTS).exists():
        there = load(folder)
        # A merge of the same shards with some missing is replaced; its shards still exist.
        part_of_it = merged and not there.shard and _measurements(there) <= _measurements(run)
        if there.id != run.id and not part_of_it:
            raise UserError(f"{folder} holds another run. Choose another --out.")
    else:
        for file in rendered_files(folder):
            if b"maxbatch" not in file.read_bytes():
                raise UserError(f"{file} is not maxbatch's. Choose another --out.")


def _measurements(run: Run) -> set[str]:
    return {cell.measurement for cell in run.cells}
