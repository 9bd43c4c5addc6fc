"""Which matrix a command works on."""

from pathlib import Path

from maxbatch import paths
from maxbatch.device.choose import choose_device
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.specs import Matrix
from maxbatch.sweep.progress import Progress


def default_matrix() -> Path:
    return paths.MATRICES / f"{choose_device('auto').kind}.yaml"


def chosen_matrix(typed: str | None, progress: Progress) -> Matrix:
    if typed is not None:
        return load_matrix(find_matrix(typed))
    path = default_matrix()
    has = "has a GPU" if path.stem == "gpu" else "has no GPU"
    progress.say(f"No matrix given, and this machine {has}: using matrices/{path.name}.")
    return load_matrix(path)
