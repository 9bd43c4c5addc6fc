"""What each TensorFlow release needs.

Sources: the tested builds at tensorflow.org/install/source, and the wheels on PyPI.
"""

import platform
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.version import Version

from maxbatch.frameworks.tensorflow import TensorFlow
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import DeviceKind

DISTRIBUTIONS = TensorFlow.distributions


@dataclass(frozen=True)
class Era:
    since: tuple[int, int]
    # As few different Pythons as the releases allow, so that Python is seldom a second change.
    python: str
    cpu: str
    gpu: str


ERAS = (
    Era((0, 0), "3.6", "tensorflow", "tensorflow-gpu"),
    Era((2, 1), "3.6", "tensorflow-cpu", "tensorflow"),
    Era((2, 2), "3.8", "tensorflow-cpu", "tensorflow"),
    Era((2, 12), "3.11", "tensorflow-cpu", "tensorflow"),
    # 2.14's `and-cuda` needs a TensorRT that has no wheel for Python 3.11.
    Era((2, 15), "3.11", "tensorflow-cpu", "tensorflow[and-cuda]"),
)

_PINNED = re.compile(r"^\s*tensorflow(?:[-_][cg]pu)?(?:\[.*?\])?\s*[=~]=\s*(\d+\.\d+)", re.M | re.I)


def era(version: str | None) -> Era:
    if version is None or not version[0].isdigit():
        return ERAS[-1]
    release = Version(version).release
    if release == (1,):
        release = (1, 15)
    return ERAS[-1] if release == (2,) else [row for row in ERAS if row.since <= release][-1]


def distribution(version: str | None, device: DeviceKind) -> str:
    if version == "nightly":  # tf-nightly-cpu runs months behind
        return "tf-nightly[and-cuda]" if device == "gpu" else "tf-nightly"
    if device == "gpu":
        return era(version).gpu
    return era(version).cpu if platform.machine() == "x86_64" else "tensorflow"


def version_in(packages: Mapping[str, str]) -> str | None:
    return next((packages[name] for name in installed(packages)), None)


def asked_version(spec: EnvironmentSpec) -> str | None:
    """The TensorFlow that an environment names, wherever it does so."""
    pin = spec.pin("tensorflow")
    if pin and not pin.requirement:
        return pin.version or "latest"
    lines = [pin.requirement or f"{pin.name}=={pin.version}" for pin in spec.pins]
    if spec.requirements:
        lines.append(spec.requirements.read_text(encoding="utf-8-sig", errors="replace"))
    found = _PINNED.search("\n".join(lines))
    return found[1] if found else None


def installed(packages: Iterable[str]) -> list[str]:
    return [name for name in packages if name in DISTRIBUTIONS]
