"""Which CUDA and cuDNN an environment gets on a GPU, and where they come from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.device.nvml import Card
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.compatibility import (
    WHEELS,
    check_card,
    check_wheel,
    numbers,
    tested_with,
)
from maxbatch.environments.folders import library_files, version_on_disk
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec

# NVIDIA's list of the wheels that make up each CUDA release.
TOOLKIT = "cuda-toolkit"
_FIRST_CUDA_WHEELS, _FIRST_CUDNN_WHEEL = (11, 8), (8, 5)
_FIRST_CONDA_CUDA, _FIRST_CONDA_CUDNN = (9, 2), (7, 6)


Versions = tuple[str | None, str | None]  # of CUDA and cuDNN


@dataclass
class Plan:
    cuda: str | None = None
    cudnn: str | None = None
    wheels: list[str] = field(default_factory=list)  # to replace or join those in the lock
    conda: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: bool = False  # no library should come from anywhere else


def plan(spec: EnvironmentSpec, packages: Mapping[str, str], card: Card | None = None) -> Plan:
    """What to add to these locked or installed packages. Raises UnavailableError."""
    brings_cuda = framework_named(spec.framework).brings_cuda
    version = None if brings_cuda else framework_named("tensorflow").version_in(packages)
    tested, theirs = tested_with(version, card) if version else None, spec.user_managed
    locked = _locked(packages, r"cuda-runtime", 2), _locked(packages, r"cudnn", 3)
    default = locked if not tested or (theirs and all(locked)) else tested
    known = _known(spec, locked, default)
    found = Plan(known[0] or default[0], known[1] or default[1])
    _check_name("CUDA", found.cuda, default[0])
    _check_name("cuDNN", found.cudnn, default[1])
    if version and not tested and not theirs:
        found.notes.append(
            f"No tested CUDA is known for TensorFlow {version}, so it has what its wheel asks for."
        )
    # Someone's own build, such as that in NVIDIA's containers, has other kernels and libraries.
    own_build = "+" in (version or "") or any(p.source for p in spec.pins if p.name == "tensorflow")
    if card and version and not own_build:
        found.notes += check_wheel(version, card)
    if card and found.cuda and (known[0] or not (own_build and theirs)):
        found.notes += check_card(found.cuda, found.cudnn, card)
    if not spec.cuda_home and (spec.cuda or (tested and not theirs)):
        _add_cuda(found, locked[0])
    if not cudnn_folder(spec) and (spec.cudnn or (tested and not theirs)):
        _add_cudnn(found, locked[1], chosen=bool(spec.cudnn))
    found.complete = bool(found.cuda) and (not theirs or bool(spec.cuda or spec.cuda_home))
    if theirs:  # any other is the host's, whatever the framework was tested with
        found.cuda, found.cudnn = known
    elif version:
        found.wheels += WHEELS["for_tensorflow"].get(_first_parts(version, 2), [])
    return found


def cudnn_folder(spec: EnvironmentSpec) -> Path | None:
    """Where the environment's cuDNN lies, unless it comes from a package."""
    is_in_toolkit = not spec.cudnn and library_files(spec.cuda_home, "libcudnn")
    return spec.cudnn_home or (spec.cuda_home if is_in_toolkit else None)


def _known(spec: EnvironmentSpec, locked: Versions, default: Versions) -> Versions:
    """The CUDA and cuDNN that its owner has put in the environment, or has asked for."""
    homes = [spec.cudnn_home, spec.cuda_home]
    pins_cudnn = spec.user_managed or any(p.name.startswith("nvidia-cudnn") for p in spec.pins)
    fixed = locked if spec.lock else (None, None)  # a bisection moves wheels under the same request
    cuda = version_on_disk(homes, "libcudart", default[0]) or fixed[0] or spec.cuda
    cudnn = version_on_disk([cudnn_folder(spec)], "libcudnn", default[1]) or fixed[1] or spec.cudnn
    return (
        cuda or (locked[0] if spec.user_managed else None),
        cudnn or (locked[1] if pins_cudnn else None),
    )


def _first_parts(version: str, length: int) -> str:
    return ".".join(version.split(".")[:length])


def _locked(packages: Mapping[str, str], part: str, length: int) -> str | None:
    found = (v for name, v in packages.items() if re.fullmatch(rf"nvidia-{part}(-cu\d+)?", name))
    return _first_parts(next(found, ""), length) or None


def _check_name(label: str, chosen: str | None, built: str | None) -> None:
    """A build loads its libraries by a name that holds their major version, or before 11 more."""
    if chosen and built:
        length = 2 if label == "CUDA" and numbers(built) < (11,) else 1
        if (*numbers(chosen), 0)[:length] != numbers(built)[:length]:
            name = _first_parts(built, length)
            raise UnavailableError(f"Its framework loads {label} {name}, and cannot use {chosen}.")


def _add_cuda(found: Plan, locked: str | None) -> None:
    cuda = str(found.cuda)
    if numbers(cuda) < _FIRST_CONDA_CUDA:
        raise UnavailableError(
            f"CUDA {cuda} has no package. Install it and its cuDNN from NVIDIA's archive, and name "
            "their folders in 'cuda_home' and 'cudnn_home'."
        )
    if cuda == locked:
        return
    if cuda in WHEELS["for_cuda"]:
        found.wheels += WHEELS["for_cuda"][cuda]
    elif numbers(cuda) >= _FIRST_CUDA_WHEELS:
        found.wheels.append(f"{TOOLKIT}[{WHEELS['parts']}]=={cuda}.*")
    elif numbers(cuda) >= (11,):
        found.conda.append(f"cudatoolkit {cuda}.*")
        found.wheels.append(WHEELS["ptxas_11"])
        found.notes.append(f"ptxas 11.7 stands in for that of CUDA {cuda}, which has no package.")
    else:
        found.conda.append(f"cudatoolkit {cuda}.*")
        found.notes.append(
            f"The ptxas of CUDA {cuda} has no package, so the host's or the driver's compiles "
            "for XLA. To use its own, name a full toolkit in 'cuda_home'."
        )


def _add_cudnn(found: Plan, locked: str | None, *, chosen: bool) -> None:
    if not found.cuda:
        raise UnavailableError(
            "'cudnn' needs 'cuda' here, since no package says which CUDA it uses."
        )
    cudnn = str(found.cudnn)
    if numbers(cudnn)[:2] < _FIRST_CONDA_CUDNN and len(numbers(cudnn)) > 1:
        if chosen or numbers(found.cuda) < _FIRST_CONDA_CUDA:
            raise UnavailableError(
                f"cuDNN {cudnn} has no package. Get it from NVIDIA's archive, and name its folder "
                "in 'cudnn_home'."
            )
        found.notes.append(f"cuDNN 7.6 stands in for the tested {cudnn}, which has no package.")
        found.cudnn = cudnn = "7.6"
    if f"{locked}.".startswith(f"{cudnn}."):
        found.cudnn = locked
        return
    if (*numbers(cudnn), 99)[:2] >= _FIRST_CUDNN_WHEEL:
        found.wheels.append(f"nvidia-cudnn-cu{numbers(found.cuda)[0]}=={cudnn}.*")
    else:
        toolkit = f"cudatoolkit {_first_parts(found.cuda, 2)}.*"  # it picks cuDNN's build
        found.conda += [f"cudnn {cudnn}.*", *([] if found.conda else [toolkit])]
