"""Which CUDA and cuDNN an environment gets on a GPU, and where they come from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.device.nvml import Card
from maxbatch.environments import tensorflow
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.compatibility import check_card, numbers, tested_with
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec

# NVIDIA's list of the wheels that make up each CUDA release.
TOOLKIT = "cuda-toolkit"
_PARTS = "cublas,cudart,cufft,cupti,curand,cusolver,cusparse,nvcc,nvjitlink,nvrtc"
# That list stops short of 12.5's update, which TensorFlow requires. These are 2.19.1's pins.
_CUDA_12_5 = {
    "cublas": "12.5.3.2",
    "cuda-cupti": "12.5.82",
    "cuda-nvcc": "12.5.82",
    "cuda-nvrtc": "12.5.82",
    "cuda-runtime": "12.5.82",
    "cufft": "11.2.3.61",
    "curand": "10.3.6.82",
    "cusolver": "11.6.3.83",
    "cusparse": "12.5.1.3",
    "nvjitlink": "12.5.82",
}
_FIRST_CUDA_WHEELS, _FIRST_CUDNN_WHEEL = (11, 8), (8, 5)
_FIRST_CONDA_CUDA, _FIRST_CONDA_CUDNN = (9, 2), (7, 6)
# conda-forge's toolkit has no ptxas. This is the oldest wheel that does.
_PTXAS_11 = "nvidia-cuda-nvcc-cu11==11.7.99"
# TensorFlow 2.21 loads it and does not ask for it. This is the oldest that 2.22 allows.
_NVSHMEM = "nvidia-nvshmem-cu12==3.2.5"


@dataclass
class Plan:
    cuda: str | None = None
    cudnn: str | None = None
    wheels: list[str] = field(default_factory=list)  # to replace or join those in the lock
    conda: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: bool = False  # no library should come from anywhere else


def plan(spec: EnvironmentSpec, packages: Mapping[str, str], card: Card | None = None) -> Plan:
    """`packages` is a lock or an inventory. Raises UnavailableError where nothing would work."""
    version = None if framework_named(spec.backend).brings_cuda else tensorflow.version_in(packages)
    tested = tested_with(version) if version else None
    locked = _locked(packages, r"cuda-runtime", 2), _locked(packages, r"cudnn", 3)
    theirs = spec.user_managed
    found = Plan(complete=not theirs or bool(spec.cuda or spec.cuda_home))
    default = locked if not tested or (theirs and all(locked)) else tested
    pinned = any(pin.name.startswith("nvidia-cudnn") for pin in spec.pins) and locked[1]
    found.cuda, found.cudnn = spec.cuda or default[0], spec.cudnn or pinned or default[1]
    if version and not tested and not theirs:
        found.notes.append(
            f"No tested CUDA is known for TensorFlow {version}, so it has what its wheel asks for."
        )
    _check_names(found, default)
    if card and found.cuda:
        found.notes += check_card(found.cuda, found.cudnn, card)
    if not spec.cuda_home and (spec.cuda or (tested and not theirs)):
        _add_cuda(found, locked[0])
    on_disk = spec.cudnn_home or (not spec.cudnn and _has_cudnn(spec.cuda_home))
    if not on_disk and (spec.cudnn or (tested and not theirs)):
        _add_cudnn(found, locked[1], chosen=bool(spec.cudnn))
    if numbers(version or "")[:2] == (2, 21) and not theirs:
        found.wheels.append(_NVSHMEM)
    found.complete &= bool(found.cuda)
    return found


def library_folders(home: Path) -> list[Path]:
    places = ("lib64", "lib", "extras/CUPTI/lib64", ".")
    return [home / place for place in places if any((home / place).glob("lib*.so*"))]


def _has_cudnn(home: Path | None) -> bool:
    return any(any(f.glob("libcudnn.so*")) for f in (library_folders(home) if home else ()))


def _locked(packages: Mapping[str, str], part: str, length: int) -> str | None:
    found = (v for name, v in packages.items() if re.fullmatch(rf"nvidia-{part}(-cu\d+)?", name))
    return ".".join(next(found, "").split(".")[:length]) or None


def _check_names(found: Plan, default: tuple[str | None, str | None]) -> None:
    """A build loads its libraries by a name that holds their major version, or before 11 more."""
    for label, chosen, built in zip(
        ("CUDA", "cuDNN"), (found.cuda, found.cudnn), default, strict=True
    ):
        if chosen and built:
            length = 2 if label == "CUDA" and numbers(built) < (11,) else 1
            if (*numbers(chosen), 0)[:length] != numbers(built)[:length]:
                name = ".".join(built.split(".")[:length])
                raise UnavailableError(
                    f"Its framework loads {label} {name}, and cannot use {chosen}."
                )


def _add_cuda(found: Plan, locked: str | None) -> None:
    cuda = str(found.cuda)
    if numbers(cuda) < _FIRST_CONDA_CUDA:
        raise UnavailableError(
            f"CUDA {cuda} has no package. Install it and its cuDNN from NVIDIA's archive, and name "
            "their folders in 'cuda_home' and 'cudnn_home'."
        )
    if cuda == locked:
        return
    if cuda == "12.5":
        found.wheels += [f"nvidia-{part}-cu12=={pin}" for part, pin in _CUDA_12_5.items()]
    elif numbers(cuda) >= _FIRST_CUDA_WHEELS:
        found.wheels.append(f"{TOOLKIT}[{_PARTS}]=={cuda}.*")
    else:
        found.conda.append(f"cudatoolkit {cuda}.*")
        if numbers(cuda) >= (11,):
            found.wheels.append(_PTXAS_11)
            found.notes.append(
                f"ptxas 11.7 stands in for that of CUDA {cuda}, which has no package."
            )
        else:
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
        return
    if (*numbers(cudnn), 99)[:2] >= _FIRST_CUDNN_WHEEL:
        found.wheels.append(f"nvidia-cudnn-cu{numbers(found.cuda)[0]}=={cudnn}.*")
    else:
        toolkit = f"cudatoolkit {'.'.join(found.cuda.split('.')[:2])}.*"  # it picks cuDNN's build
        found.conda += [f"cudnn {cudnn}.*", *([] if found.conda else [toolkit])]
