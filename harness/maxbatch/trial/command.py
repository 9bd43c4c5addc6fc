"""A `command:` model's arguments, and the files that they name."""

import json
import os
import re
from pathlib import Path

from maxbatch.matrix.models import PLACEHOLDER
from maxbatch.matrix.specs import ModelSpec

_INPUTS = re.compile(r"\.(py|sh|swift|jl|R|js|jar|lua|ya?ml|toml|cfg|ini|gin)")


def arguments(model: ModelSpec, size: int) -> list[str]:
    """A value is put in once, and stays one argument: there is no shell."""
    values = {**model.params, model.search: size}
    shown = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
    return [PLACEHOLDER.sub(lambda found: shown[found[1]], part) for part in model.command or ()]


def named_files(model: ModelSpec, folder: Path) -> list[Path]:
    """The program and its scripts and settings. Other files that it names may be its output."""
    program, *rest = arguments(model, 1)
    named = [Path(part.rpartition("=")[2]) for part in rest]
    files = [folder / file for file in named if _INPUTS.fullmatch(file.suffix)]
    files += [folder / program] if "/" in program else []
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113 (any text may be asked)
