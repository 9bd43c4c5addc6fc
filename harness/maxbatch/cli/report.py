"""maxbatch report"""

from pathlib import Path

import click

from maxbatch.cli.options import history_option
from maxbatch.cli.summary import NO_RESULT, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console
from maxbatch.engine.journal import JOURNAL, Journal, RunEnded
from maxbatch.errors import UserError
from maxbatch.publish.history import join
from maxbatch.publish.merge import merge
from maxbatch.publish.trends import set_in_history
from maxbatch.report.files import narrow, write_report
from maxbatch.results.format import Run
from maxbatch.results.store import (
    RESULTS,
    claim_folder,
    load,
    rendered_files,
    set_aside,
    write_whole,
)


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
    is_new = run.id not in own and not finding
    _make_room(folder, run, is_new=is_new)
    if history:
        set_in_history(run, join(run, history))
        for place in (path if path.is_dir() else path.parent for path in paths):
            if run.finished and (place / JOURNAL).exists():  # so that no sweep resumes it
                Journal(place).add(RunEnded(finished=True, is_night=True))
    shown, console = narrow(run, finding) if finding else run, make_console()
    folder.mkdir(parents=True, exist_ok=True)
    if is_new:
        write_whole(folder / RESULTS, run.model_dump_json(indent=1) + "\n")
    print_summary(console, shown, write_report(shown, folder))
    # One finding is a view of the run, and the gate is the whole run's.
    code = exit_code(console, run, gate=gate)
    return code or (NO_RESULT if parts[0].shard and not run.finished else 0)


def _make_room(folder: Path, run: Run, *, is_new: bool) -> None:
    """A report can always be made again from its run. Anything else might be the only copy."""
    if not (folder / RESULTS).exists():
        for file in rendered_files(folder):
            if b"maxbatch" not in file.read_bytes():
                raise UserError(f"{file} is not maxbatch's. Choose another --out.")
    elif (there := load(folder)).id != run.id and (
        there.layout or not is_new
    ):  # a merge has no layout
        raise UserError(f"{folder} holds another run. Choose another --out.")
    if is_new:
        with claim_folder(folder):
            if (folder / RESULTS).exists() and there.id != run.id:  # an earlier merge
                set_aside(folder, there.id)
