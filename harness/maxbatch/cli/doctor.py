"""maxbatch doctor"""

import itertools
import shutil

import click

from maxbatch import paths
from maxbatch.device import host, pool
from maxbatch.device.choose import Device
from maxbatch.device.nvml import Card, NoGpuError, find_cards
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.compatibility import (
    KERNELS,
    TESTED,
    card_name,
    check_card,
    check_wheel,
    tested_with,
)
from maxbatch.errors import UserError
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.units import GIB, show_bytes

# An environment with TensorFlow takes about 1.3 GiB for a CPU, and up to 7 with CUDA.
_ENOUGH_DISK = {"cpu": 4 * GIB, "gpu": 20 * GIB}


@click.command()
def command() -> None:
    """Show what this machine can measure, and how to fix what it cannot."""
    free, frameworks = host.free_memory(), ", ".join(each.label for each in FRAMEWORKS.values())
    click.echo(f"CPU: {host.processor()}, {host.cores()} cores, {show_bytes(free)} free.")
    click.echo(f"  Under a CPU budget it measures {frameworks}. TensorFlow must be 1.11 or newer.")
    try:
        cards = find_cards()
    except NoGpuError as error:
        cards = []
        click.echo(
            f"GPU: none, because {error}.\n"
            "  If there is one, see that nvidia-smi lists it and CUDA_VISIBLE_DEVICES allows it.\n"
            "  A container needs --gpus all, a Slurm job --gres=gpu:1, and Colab a GPU runtime."
        )
    except UserError as error:
        cards = []
        click.echo(f"GPU: not usable. {error}")
    for card in cards:
        _show_card(card)
    cache = paths.cache()
    free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    click.echo(f"Cache: {cache}, {show_bytes(free)} free.")
    if free < _ENOUGH_DISK["gpu" if cards else "cpu"]:
        click.echo("  That is too little. Run 'maxbatch env prune', or set MAXBATCH_CACHE.")
    if not shutil.which("git"):
        click.echo("git: not found. Install it for refs, git+URL sources and 'bisect --git'.")


def _show_card(card: Card) -> None:
    capability, budget = "{}.{}".format(*card.capability), Device((card,)).budget(None)
    free, total, left = map(show_bytes, (card.free_bytes, card.total_bytes, budget))
    click.echo(f"GPU: {card.name}, compute capability {capability}, driver {card.driver}.")
    click.echo(f"  {free} of {total} is free, which leaves a pool of {left}.")
    if card.free_bytes < 0.9 * card.total_bytes:
        click.echo(f"  It is in use: {pool.describe(card.uuid)}. Free it, or set 'memory'.")
    releases = ["{}.{}".format(*since) for since in sorted({*TESTED, *KERNELS})]
    for answer, alike in itertools.groupby(releases, key=lambda release: _answer(release, card)):
        click.echo(f"  TensorFlow from {next(alike)}: {answer}")


def _answer(release: str, card: Card) -> str:
    """In words that name no release, so that those with one answer can share a line."""
    cuda, cudnn = tested_with(release, card) or ("", "")
    try:
        caveats = check_wheel(release, card) + check_card(cuda, cudnn, card)
    except UnavailableError as error:
        caveats = ["no.", str(error)]
    else:
        if cuda == "9.0":
            caveats.append("It needs 'cuda_home' and 'cudnn_home', since CUDA 9.0 has no package.")
        caveats.insert(0, "yes.")
    text = " ".join(caveats).replace(card_name(card), "this card")
    return text.replace(f"TensorFlow {release}", "TensorFlow")
