"""maxbatch report"""

import contextlib
from pathlib import Path

import click

from maxbatch.cli.options import history_option
from maxbatch.cli.summary import NO_RESULT, exit_code, gate_option, print_summary
from maxbatch.cli.terminal import make_console
from maxbatch.engine.journal import Journal, RunEnded
from maxbatch.errors import UserError
from maxbatch.publish.history import check_place, join
from maxbatch.publish.merge import merge
from maxbatch.publish.trends import set_in_history
from maxbatch.report.files import narrow, write_report
from maxbatch.results import store
from maxbatch.results.format import Run
from maxbatch.results.store import JOURNAL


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
    parts = [store.load(path) for path in paths]
    homes = [path if path.is_dir() else path.parent for path in paths]
    run = merge(parts)
    if run is not parts[-1] and not out:
        raise UserError("A merged run needs a folder of its own. Give --out.")
    folder = out or (homes[0] / "finding" if finding else homes[0])
    is_new = run is not parts[-1] and not finding
    if history:
        check_place(history, folder if is_new else None)
    if not (run is parts[-1] and folder == paths[-1]):  # a large run is not loaded twice
        _make_room(folder, run, is_new=is_new)
    if history:
        set_in_history(run, join(run, history))
    for home in homes if run.finished and (history or gate) else ():
        with contextlib.suppress(PermissionError):  # another user's run
            if (home / JOURNAL).exists():  # it is a night now, which no sweep may resume
                Journal(home).add(RunEnded(finished=True, is_night=True))
    shown, console = narrow(run, finding) if finding else run, make_console()
    folder.mkdir(parents=True, exist_ok=True)
    if is_new:
        store.write_whole(folder / store.RESULTS, run.model_dump_json(indent=1) + "\n")
    print_summary(console, shown, write_report(shown, folder))
    # One finding is a view of the run, and the gate is the whole run's.
    code = exit_code(console, run, gate=gate)
    return code or (NO_RESULT if parts[0].shard and not run.finished else 0)


def _make_room(folder: Path, run: Run, *, is_new: bool) -> None:
    """A report can always be made again from its run. Anything else might be the only copy."""
    there = store.load(folder) if (folder / store.RESULTS).exists() else None
    for file in () if there else store.rendered_files(folder):
        if b"maxbatch" not in file.read_bytes():
            raise UserError(f"{file} is not maxbatch's. Choose another --out.")
    # Only a merge, which has no layout, makes way for another. A night's folder bears its id.
    is_kept = there and (there.layout or not is_new or there.id == folder.resolve().name)
    if there and there.id != run.id and is_kept:
        raise UserError(f"{folder} holds another run. Choose another --out.")
    if is_new:
        with store.claim_folder(folder):
            if there and there.id != run.id:
                store.set_aside(folder, there.id)
