"""What each TensorFlow release needs, from tensorflow.toml."""

import contextlib
import math
import platform
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file.formats import read_declared
from maxbatch.frameworks.tensorflow import TensorFlow
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import DeviceKind

DISTRIBUTIONS = TensorFlow.distributions

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_PINNED = re.compile(
    r"^\s*tensorflow(?:[-_][cg]pu)?(?:\[.*?\])?[\s(]*[=~]=\s*(\d+\.\d+)", re.M | re.I
)


def era(version: str) -> dict[str, str]:
    """This version's row. `latest`, `nightly` and a bare major get the newest that they cover."""
    release = Version(version).release if version[0].isdigit() else ()
    newest = (*release, math.inf)
    eras: list[dict[str, str]] = _TABLES["eras"]
    return [row for row in eras if Version(row["since"]).release <= newest][-1]


def distribution(version: str, device: DeviceKind) -> str:
    if version == "nightly":  # tf-nightly-cpu runs months behind
        return "tf-nightly[and-cuda]" if device == "gpu" else "tf-nightly"
    if device == "cpu" and platform.machine() != "x86_64":
        return "tensorflow"
    return era(version)[device]


def asked_version(spec: EnvironmentSpec) -> str | None:
    """The TensorFlow that an environment names, wherever it does so."""
    pin = spec.pin("tensorflow")
    if pin and not pin.requirement:
        return pin.version or "latest"
    lines = [pin.requirement or f"{pin.name}=={pin.version}" for pin in spec.pins]
    with contextlib.suppress(UnavailableError):  # its turn to be built will say so
        lines += read_declared(spec.requirements).lines if spec.requirements else []
    found = _PINNED.search("\n".join(lines))
    return found[1] if found else None


def installed(packages: Iterable[str]) -> list[str]:
    return [name for name in packages if name in DISTRIBUTIONS]


def stand_ins(names: Iterable[str]) -> list[str]:
    """Packages that a dependency may ask for, but whose module a pinned one already provides."""
    return list(filter(None, map(_TABLES["stands_in_for"].get, names)))
