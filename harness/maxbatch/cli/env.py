"""maxbatch env"""

from datetime import UTC, datetime, timedelta

import click
from rich.table import Table

from maxbatch import paths
from maxbatch.cli.options import chosen_matrix
from maxbatch.cli.summary import NO_RESULT
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit.git import forget_clones
from maxbatch.device.choose import choose_device
from maxbatch.environments import cache, resolution_cache
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.ensure import ensure_environment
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
@click.option("--env", "names", multiple=True, metavar="NAME", help="Only this one. Repeatable.")
@click.option(
    "--device",
    "kind",
    type=click.Choice(["cpu", "gpu"]),
    help="Build for this device, whether or not the machine has one.",
)
def build(typed: str | None, names: tuple[str, ...], kind: DeviceKind | None) -> int:
    """Build the environments of MATRIX, and measure nothing."""
    code = 0
    with show_progress(make_console()) as progress:
        matrix = chosen_matrix(typed, progress)
        card = None if kind else choose_device(matrix.device).card
        device, now = kind or ("gpu" if card else "cpu"), datetime.now(UTC)
        for name in choose("environment", names, matrix.environments.values()):
            progress.update(name, "building the environment")
            try:
                with ensure_environment(
                    matrix, matrix.environments[name], device, now, card
                ) as ready:
                    for note in ready.cuda.notes:
                        progress.say(f"{name}: {note}")
                    progress.finish(name, f"ready: {ready.python}")
            except UnavailableError as error:
                progress.finish(
                    name, f"unavailable: {error.summary}\n{safe_to_show(error.detail, matrix)}"
                )
                code = NO_RESULT
    return code


@command.command("list")
def show() -> None:
    """Show the cached environments."""
    console, entries = make_console(), cache.entries()
    table = Table("key", "Python", "holds", "size", "last used", box=None)
    for entry in entries:
        holds = labels.stack(Environment(packages=entry.packages))
        table.add_row(
            entry.folder.name,
            entry.python,
            (holds or count(len(entry.packages), "package")) if entry.complete else "incomplete",
            show_bytes(entry.size()),
            f"{entry.last_used:%Y-%m-%d}",
        )
    if entries:
        console.print(table)
    console.print(f"{count(len(entries), 'environment')} in {paths.cache()}", soft_wrap=True)


@command.command()
@click.option(
    "--days",
    type=click.IntRange(0, 36500),
    default=30,
    show_default=True,
    help="Keep those used this recently.",
)
@click.option("--all", "everything", is_flag=True, help="Remove all of them.")
def prune(days: int, everything: bool) -> None:
    """Remove unfinished and long unused environments. One in use is always kept."""
    oldest = datetime.now(UTC) - timedelta(days=0 if everything else days)
    entries = cache.entries()
    removed = sum(
        cache.remove(e.folder.name) for e in entries if not e.complete or e.last_used <= oldest
    )
    if everything:
        resolution_cache.forget_all()
        forget_clones()
    click.echo(f"Removed {count(removed, 'environment')}, kept {len(entries) - removed}.")
    if removed:
        click.echo("Their downloads stay in uv's cache until 'uv cache clean'.")
    elif entries and not everything:
        click.echo("--all removes recently used ones too.")
