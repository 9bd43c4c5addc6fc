"""maxbatch env"""

import shutil
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table

from maxbatch import paths
from maxbatch.cli.options import MatrixChoice, repeatable
from maxbatch.cli.summary import NO_RESULT
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit.git import forget_clones
from maxbatch.device.choose import choose_device
from maxbatch.environments import cache, resolution_cache
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.ensure import ensure_environment
from maxbatch.environments.libraries import COMPILED_PTX
from maxbatch.matrix.refs import prune_checkouts
from maxbatch.matrix.specs import choose
from maxbatch.publish.scan import safe_to_show
from maxbatch.report import labels
from maxbatch.results.format import DeviceKind, Environment
from maxbatch.units import count, show_bytes


@click.group()
def command() -> None:
    """Build, list and prune cached environments."""


@command.command()
@click.argument("typed", metavar="[MATRIX]", required=False)
@repeatable("--env", "names", "NAME", "Only this one.")
@click.option("--device", "kind", type=click.Choice(["cpu", "gpu"]), help="Need not be present.")
def build(typed: str | None, names: tuple[str, ...], kind: DeviceKind | None) -> int:
    """Build the environments of MATRIX, and measure nothing."""
    code = 0
    with show_progress(make_console()) as progress:
        matrix = MatrixChoice(typed).load(progress.say)
        card = None if kind else choose_device(matrix.device).card
        device, now = kind or ("gpu" if card else "cpu"), datetime.now(UTC)
        for name in choose("environment", names, matrix.environments.values()):
            progress.update(name, "building the environment")
            spec = matrix.environments[name]
            try:
                with ensure_environment(matrix, spec, device, now, card) as installed:
                    for note in (*installed.notes, *installed.cuda.notes):
                        progress.say(f"{name}: {note}")
                    progress.finish(name, f"ready: {installed.python}")
            except UnavailableError as error:
                detail = safe_to_show(error.detail, matrix)
                progress.finish(name, f"unavailable: {error.summary}\n{detail}")
                code = NO_RESULT
    return code


@command.command("list")
def show() -> None:
    """Show the cached environments."""
    console, entries = make_console(), cache.entries()
    table = Table("key", "Python", "holds", "size", "last used", box=None)
    for entry in entries:
        holds = labels.stack(Environment(packages=entry.packages))
        holds = (holds or count(len(entry.packages), "package")) if entry.complete else "incomplete"
        size, used = show_bytes(entry.size()), f"{entry.last_used:%Y-%m-%d}"
        table.add_row(entry.folder.name, entry.python, holds, size, used)
    if entries:
        console.print(table)
    console.print(f"{count(len(entries), 'environment')} in {paths.cache()}", soft_wrap=True)


@command.command()
@click.option("--days", type=click.IntRange(0, 36500), default=30, show_default=True)
@click.option("--all", "everything", is_flag=True, help="Remove all of them.")
def prune(days: int, everything: bool) -> None:
    """Remove environments that are unfinished or were unused for --days. One in use is kept."""
    oldest = datetime.now(UTC) - timedelta(days=0 if everything else days)
    entries = cache.entries()
    due = [each for each in entries if not each.complete or each.last_used <= oldest]
    removed = sum(cache.remove(each.folder.name) for each in due)
    prune_checkouts(oldest.timestamp())
    if everything:
        resolution_cache.forget_all()
        forget_clones()
        shutil.rmtree(paths.cache() / COMPILED_PTX, ignore_errors=True)
    click.echo(f"Removed {count(removed, 'environment')}, kept {len(entries) - removed}.")
    if removed:
        click.echo("Their downloads stay in uv's cache until 'uv cache clean'.")
    elif entries and not everything:
        click.echo("--all removes recently used ones too.")
