"""Which CUDA each TensorFlow was tested with, and which cards and drivers each CUDA can use."""

import re
import tomllib
from pathlib import Path

from maxbatch.device.nvml import Card
from maxbatch.environments.commands import UnavailableError


def numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TESTED = {numbers(since): (cuda, cudnn) for since, (cuda, cudnn) in _TABLES["tested"].items()}
WHEELS = _TABLES["wheels"]
_REACH: dict[str, dict[str, str]] = _TABLES["reach"]
_LAST_CUDNN_BEFORE_TURING = (9, 10, 2)


def tested_with(tensorflow: str) -> tuple[str, str] | None:
    """The CUDA and cuDNN of this release, or None for one that the table does not cover."""
    minor = numbers(tensorflow)[:2]
    rows = [row for since, row in TESTED.items() if since <= minor <= max(TESTED)]
    return rows[-1] if rows else None


def check_card(cuda: str, cudnn: str | None, card: Card) -> list[str]:
    """Raises UnavailableError where this CUDA cannot drive the card. Returns any caveats."""
    rows = [row for since, row in _REACH.items() if numbers(since) <= (*numbers(cuda), 0)]
    reach = rows[-1] if rows else next(iter(_REACH.values()))
    name = "the {} (compute capability {}.{})".format(card.name, *card.capability)

    def covers(row: dict[str, str], upto: str) -> bool:
        return numbers(row["oldest"]) <= card.capability <= numbers(row[upto])

    if not covers(reach, "by_ptx"):
        able = [since for since, row in _REACH.items() if covers(row, "newest")]
        newer = card.capability > numbers(reach["by_ptx"])
        fix = f" It needs CUDA {able[0]} or later." if able and newer else ""
        raise UnavailableError(f"CUDA {cuda} cannot drive {name}.{fix}")
    if numbers(card.driver) < numbers(driver := reach["driver"]):
        raise UnavailableError(
            f"CUDA {cuda} needs driver {driver} or later, and this machine has {card.driver}."
        )
    if card.capability < (7, 5) and numbers(cudnn or "")[:3] > _LAST_CUDNN_BEFORE_TURING:
        raise UnavailableError(f"cuDNN {cudnn} cannot drive {name}. Say 'cudnn: 9.10.2'.")
    if not covers(reach, "newest"):
        return [f"CUDA {cuda} has no kernels for {name}, so the driver compiles them at first use."]
    return []
