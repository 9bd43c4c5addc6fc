"""What a Python really has installed."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from maxbatch import paths
from maxbatch.environments.commands import UnavailableError, run


@dataclass(frozen=True)
class Inventory:
    python: str
    packages: dict[str, str]
    files: str
    path: list[str]


def take_inventory(python: Path) -> Inventory:
    home = {"HOME": os.environ.get("HOME", "/"), "PATH": os.environ.get("PATH", os.defpath)}
    failure = "Its interpreter does not answer as Python 3.6 or later would."
    answer = run([python, "-B", paths.WORKER / "inventory.py"], variables=home, failure=failure)
    try:
        return Inventory(**json.loads(answer.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise UnavailableError(failure, f"It is {python}.") from None
