"""Where a trial on a GPU finds its libraries and tools."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.environments import cache, conda
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.cuda import Plan, library_files, library_folders
from maxbatch.environments.install import Inventory
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.digest import digest

# Containers and Colab put the driver here, and name the folder in LD_LIBRARY_PATH.
_DRIVER_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/usr/lib64-nvidia")


@dataclass(frozen=True)
class Libraries:
    """The CUDA and cuDNN that an environment's trials get. On a CPU there are none."""

    homes: tuple[Path, ...] = ()  # each has libraries, or ptxas and libdevice; the first wins
    sites: tuple[Path, ...] = ()  # the Python's own path, where a wheel may bundle libraries
    complete: bool = False
    described: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    content: tuple[str, ...] = ()  # tells apart those that the lock does not hold

    def library_path(self) -> list[Path]:
        """For LD_LIBRARY_PATH. Without it, TensorFlow 2.16.1 and 2.21.0 miss NVIDIA's wheels."""
        return [folder for home in self.homes for folder in library_folders(home)]

    def toolkit(self) -> Path | None:
        """The folder with libdevice, and with ptxas if any has it."""
        found = [home for home in self.homes if (home / "nvvm/libdevice").is_dir()]
        return max(found, key=lambda home: (home / "bin/ptxas").exists(), default=None)

    def folders(self) -> list[Path]:
        """All that a trial may load CUDA from. Empty where the choice was not maxbatch's."""
        linked = {f.resolve().parent for home in self.homes for f in library_files(home, "lib*")}
        return [*self.homes, *self.sites, *linked] if self.complete else []


def provide_libraries(
    spec: EnvironmentSpec, plan: Plan, inventory: Inventory, leases: contextlib.ExitStack
) -> Libraries:
    sites = [Path(entry) for entry in inventory.path]
    wheels = [home for site in sites for home in sorted(site.glob("nvidia/*")) if home.is_dir()]
    described = {"cuda": plan.cuda, "cudnn": plan.cudnn, "conda": " ".join(map(repr, plan.conda))}
    outside = []
    if plan.conda:
        lease = cache.lease(digest(plan.conda), lambda build: _install(build.folder, plan.conda))
        outside.append(leases.enter_context(lease))
    for key, home in (("cuda", spec.cuda_home), ("cudnn", spec.cudnn_home)):
        if home:
            library = "libcudart" if key == "cuda" else "libcudnn"
            if not (files := library_files(home, library)):
                raise UnavailableError(f"{key}_home has no {library}.so in it, or in its lib64.")
            described[key] = max((f.resolve().name for f in files), key=len)
            described[f"{key}_home"] = str(home)
            outside.insert(0, home)
    # A cuDNN that was asked for goes ahead of one that lies in a toolkit's folder.
    asked = [home for home in wheels if home.name == "cudnn" and spec.cudnn and not spec.cudnn_home]
    files = [f for home in outside for f in library_files(home, "libcu*") if f.exists()]
    return Libraries(
        homes=tuple(dict.fromkeys([*asked, *outside, *wheels])),
        sites=tuple(sites),
        complete=plan.complete,
        described={key: value for key, value in described.items() if value},
        notes=tuple(plan.notes),
        content=tuple(sorted(f"{f.resolve().name} {f.stat().st_size}" for f in files)),
    )


def _install(target: Path, specs: list[str]) -> cache.Manifest:
    packages = conda.install(specs, target, " with ".join(specs))
    (target / "nvvm/libdevice").mkdir(parents=True, exist_ok=True)  # the layout that XLA expects
    for file in target.glob("lib/libdevice*.bc"):
        (target / "nvvm/libdevice" / file.name).symlink_to(file)
    return cache.Manifest(packages=packages)


def driver_folders() -> list[Path]:
    """Of the user's library path, only what holds the driver, and not a toolkit's stub of it."""
    listed = [*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), *_DRIVER_FOLDERS]
    folders = dict.fromkeys(Path(entry) for entry in listed if entry.startswith("/"))
    return [f for f in folders if f.name != "stubs" and os.access(f / "libcuda.so.1", os.R_OK)]
