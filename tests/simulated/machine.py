"""A machine with simulated cards. c/machine.h reads the files that this writes."""

import contextlib
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from simulated.libraries import library

MIB = 2**20
# The MiB that nvidia-smi shows, and the compute capability.
CARDS = {
    "GTX 1060": (6144, (6, 1)),
    "V100": (16384, (7, 0)),
    "T4": (15360, (7, 5)),
    "A100": (81920, (8, 0)),
    "L4": (23034, (8, 9)),
    "H100": (81559, (9, 0)),
    "B200": (183359, (10, 0)),
    "RTX 5090": (32607, (12, 0)),
}
# The driver keeps this much of each card to itself.
RESERVED_MIB = 360


def write(folder, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in settings.items():
        (folder / f".{name}").write_text(str(value))
        (folder / f".{name}").rename(folder / name)


@dataclass(frozen=True)
class Card:
    folder: Path
    uuid: str

    def fail(self, function, error):
        """`function` is NVML's, with its version, as in nvmlDeviceGetHandleByIndex_v2."""
        write(self.folder / "errors", **{function: error})

    @contextlib.contextmanager
    def occupied(self, mib, kind="compute"):
        """By a process named sleep. The other kind is graphics."""
        with subprocess.Popen(["sleep", "3600"]) as process:
            try:
                write(self.folder / "users", **{str(process.pid): f"{mib * MIB} {kind}"})
                yield process
            finally:
                process.kill()

    def free(self, process):
        (self.folder / "users" / str(process.pid)).unlink()

    def users(self):
        files = (self.folder / "users").glob("[0-9]*")
        return [int(file.name) for file in files if Path("/proc", file.name).exists()]


class Machine:
    """A program meets it once `folder` is on its library path, as it would a container's driver."""

    def __init__(self, folder):
        self.folder, self.cards = folder, []
        self.set(version="575.57.08")
        for soname in ("libcuda.so.1", "libnvidia-ml.so.1"):
            (folder / soname).symlink_to(library(soname))

    def set(self, **settings):
        """`version` is the driver's. Each kernel keeps the card busy for `kernel_microseconds`."""
        write(self.folder / "machine", **settings)

    def add_card(self, name="T4", mib=None, capability=None, *, mig=False, instance_of=None):
        folder = self.folder / f"machine/cards/{len(self.cards)}"
        usual_mib, usual_capability = CARDS.get(name, CARDS["T4"])
        major, minor = capability or usual_capability
        card = Card(folder, f"{'MIG' if instance_of else 'GPU'}-{uuid.uuid4()}")
        (folder / "users").mkdir(parents=True)
        write(
            folder,
            name=f"Simulated {name}",
            mib=mib or usual_mib,
            reserved_mib=RESERVED_MIB,
            major=major,
            minor=minor,
            mig=int(mig),
            parent=self.cards.index(instance_of) if instance_of else -1,
            uuid=card.uuid,  # last, since the card exists once it has one
        )
        self.cards.append(card)
        return card

    def device_file(self, path):
        """A folder for PYTHONPATH, with which a Python finds this file under /dev."""
        code = (
            f"import os\nreal = os.path.exists\nos.path.exists = lambda p: p == {path!r} or real(p)"
        )
        write(self.folder / "site", **{"sitecustomize.py": code})
        return str(self.folder / "site")

    def fail_to_start(self, error):
        write(self.folder / "machine/errors", nvmlInit=error)

    def set_workspace(self, cudnn, *mib):
        """What each engine of this cuDNN, such as 8.9.7, wants for any convolution."""
        write(self.folder / "machine/cudnn", **{cudnn: " ".join(map(str, mib))})
