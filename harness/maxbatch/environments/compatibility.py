"""Which CUDA each TensorFlow was tested with, and which cards and drivers each CUDA can use."""

import re
from typing import NamedTuple

from maxbatch.device.nvml import Card
from maxbatch.environments.commands import UnavailableError

# From each release on: CUDA and cuDNN. Source: tensorflow.org/install/source#gpu, and for 2.22 the
# lowest that its wheel allows.
TESTED = {
    (1, 11): ("9.0", "7.2"),
    (1, 13): ("10.0", "7.4"),
    (2, 1): ("10.1", "7.6"),
    (2, 4): ("11.0", "8.0"),
    (2, 5): ("11.2", "8.1"),
    (2, 12): ("11.8", "8.6"),
    (2, 14): ("11.8", "8.7"),
    (2, 15): ("12.2", "8.9"),
    (2, 16): ("12.3", "8.9"),
    (2, 18): ("12.5", "9.3"),
    (2, 22): ("12.5", "9.10.2"),
}


class Reach(NamedTuple):
    oldest: tuple[int, int]  # compute capabilities
    newest: tuple[int, int]
    by_ptx: tuple[int, int]  # the newest that works, slowly at first, through the driver's compiler
    driver: str


# From each CUDA on. Source: NVIDIA's matrix of toolkits, drivers and architectures, and its notes
# on minor version compatibility. CUDA 10 on Ampere starts, and then fails (tensorflow#44832).
REACH = {
    (9, 0): Reach((3, 0), (7, 2), (7, 2), "384.81"),
    (10, 0): Reach((3, 0), (7, 5), (7, 5), "410.48"),
    (10, 1): Reach((3, 0), (7, 5), (7, 5), "418.39"),
    (11, 0): Reach((3, 5), (8, 9), (9, 0), "450.80.02"),
    (11, 8): Reach((3, 5), (9, 0), (9, 0), "450.80.02"),
    (12, 0): Reach((5, 0), (9, 0), (9, 0), "525.60.13"),
    (12, 8): Reach((5, 0), (12, 9), (12, 9), "525.60.13"),
    (13, 0): Reach((7, 5), (12, 9), (12, 9), "580"),
}
_LAST_CUDNN_BEFORE_TURING = (9, 10, 2)


def numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def tested_with(tensorflow: str) -> tuple[str, str] | None:
    """None for a release that is newer than the table."""
    minor = numbers(tensorflow)[:2]
    rows = [row for since, row in TESTED.items() if since <= minor <= max(TESTED)]
    return rows[-1] if rows else None


def check_card(cuda: str, cudnn: str | None, card: Card) -> list[str]:
    """Raises UnavailableError where this CUDA cannot drive the card. Returns any caveats."""
    rows = [row for since, row in REACH.items() if since <= (*numbers(cuda), 0)]
    reach = rows[-1] if rows else REACH[min(REACH)]
    name = "the {} (compute capability {}.{})".format(card.name, *card.capability)
    if not reach.oldest <= card.capability <= reach.by_ptx:
        able = [
            "{}.{}".format(*v) for v, r in REACH.items() if r.oldest <= card.capability <= r.newest
        ]
        newer = card.capability > reach.by_ptx
        fix = f" It needs CUDA {able[0]} or later." if able and newer else ""
        raise UnavailableError(f"CUDA {cuda} cannot drive {name}.{fix}")
    if numbers(card.driver) < numbers(reach.driver):
        raise UnavailableError(
            f"CUDA {cuda} needs driver {reach.driver} or later, and this machine has {card.driver}."
        )
    if card.capability < (7, 5) and numbers(cudnn or "")[:3] > _LAST_CUDNN_BEFORE_TURING:
        raise UnavailableError(f"cuDNN {cudnn} cannot drive {name}. Say 'cudnn: 9.10.2'.")
    if card.capability > reach.newest:
        return [f"CUDA {cuda} has no kernels for {name}, so the driver compiles them at first use."]
    return []
