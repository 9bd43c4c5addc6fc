"""maxbatch doctor"""

import itertools
import shutil
from collections.abc import Iterator

import click

from maxbatch import paths
from maxbatch.device import host, pool
from maxbatch.device.choose import Device
from maxbatch.device.nvml import Card, NoGpuError, find_cards
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.compatibility import TESTED, check_card
from maxbatch.units import GIB, show_bytes

# An environment with TensorFlow takes about 1.3 GiB for a CPU, and up to 7 with CUDA.
_ENOUGH_DISK = {"cpu": 4 * GIB, "gpu": 20 * GIB}


@click.command()
def command() -> None:
    """Show what this machine can measure, and how to fix what it cannot."""
    lines = [
        f"CPU: {host.processor()}, {host.cores()} cores, {show_bytes(host.free_memory())} free.",
        "  TensorFlow from 1.11 on, JAX and PyTorch can be measured under a CPU budget.",
    ]
    try:
        cards = find_cards()
    except NoGpuError as error:
        cards = []
        lines += [
            f"GPU: none, because {error}.",
            "  If there is one, check that nvidia-smi lists it and CUDA_VISIBLE_DEVICES allows it.",
            "  A container needs --gpus all, a Slurm job --gres=gpu:1, and Colab a GPU runtime.",
        ]
    for card in cards:
        lines += _card(card)
    cache = paths.cache()
    free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    lines.append(f"Cache: {cache}, {show_bytes(free)} free.")
    if free < _ENOUGH_DISK["gpu" if cards else "cpu"]:
        lines.append("  That is too little. Run 'maxbatch env prune', or set MAXBATCH_CACHE.")
    if not shutil.which("git"):
        lines.append("git: not found. Install it for git+URL sources and 'bisect --git'.")
    click.echo("\n".join(lines))


def _card(card: Card) -> Iterator[str]:
    yield "GPU: {}, compute capability {}.{}, driver {}.".format(
        card.name, *card.capability, card.driver
    )
    yield (
        f"  {show_bytes(card.free_bytes)} of {show_bytes(card.total_bytes)} is free, which leaves "
        f"a pool of {show_bytes(Device((card,)).budget(None))}."
    )
    if card.free_bytes < 0.9 * card.total_bytes:
        yield f"  It is in use: {pool.describe(card.uuid)}. Free it, or set 'memory'."
    for answer, rows in itertools.groupby(TESTED, key=lambda since: _answer(since, card)):
        yield "  TensorFlow from {}.{}: {}".format(*next(rows), answer)


def _answer(since: tuple[int, int], card: Card) -> str:
    cuda, cudnn = TESTED[since]
    try:
        caveats = check_card(cuda, cudnn, card)
    except UnavailableError as error:
        return f"no. {error}"
    if cuda == "9.0":
        caveats.append("It needs 'cuda_home' and 'cudnn_home', since CUDA 9.0 has no package.")
    return " ".join(["yes.", *caveats])
