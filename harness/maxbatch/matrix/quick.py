"""The matrix that `maxbatch sweep MODEL.py --tensorflow A,B` stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maxbatch.errors import UserError
from maxbatch.matrix.document import Document
from maxbatch.matrix.load import build_matrix
from maxbatch.matrix.specs import Matrix


def quick_matrix(
    model: Path, tensorflow: Sequence[str], memory: str | None, packages: Sequence[str]
) -> Matrix:
    versions = [version for typed in tensorflow for version in typed.replace(",", " ").split()]
    if not versions:
        raise UserError(f"Say which versions to try {model} on, as in --tensorflow 2.15,2.20.")
    model = model.absolute()
    data: dict[str, Any] = {
        # An entry each, so that each has the dependencies of its own day.
        "environments": {
            f"tf{'' if version[0].isdigit() else '-'}{version}": {
                "tensorflow": version,
                "packages": list(packages),
            }
            for version in versions
        },
        "models": {model.stem: {"use": f"./{model.name}"}},
    }
    if memory is not None:
        data["memory"] = memory
    return build_matrix(Document("the command line", data), model, model.parent)
