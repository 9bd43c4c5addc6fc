"""A `command:` model's arguments, and the files that they name."""

import json
import os
import re
from pathlib import Path

from maxbatch.matrix.models import PLACEHOLDER
from maxbatch.matrix.specs import ModelSpec
from maxbatch.units import MIB

_CODE = re.compile(r"\.(py|sh|swift|jl|R|js|jar|lua)")
_SETTINGS = re.compile(r"\.(ya?ml|toml|cfg|ini|gin)")


def arguments(model: ModelSpec, size: int) -> list[str]:
    """A value is put in once, and stays one argument: there is no shell."""
    values = {**model.params, model.search: size}
    shown = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
    return [PLACEHOLDER.sub(lambda found: shown[found[1]], part) for part in model.command or ()]


def named_files(command: list[str], folder: Path) -> dict[Path, str]:
    """Each with its use: code, read, or unknown for one that may be the command's output."""
    words = [w for part in command[1:] for w in (part, *re.split(r"[\s=;'\"<>@]+", part)) if w]
    found = {}
    for word in [*command[:1] * ("/" in command[0]), *words]:
        if os.path.isfile(file := Path(os.path.normpath(folder / word))):  # noqa: PTH113 (any text)
            if word == command[0] or _CODE.fullmatch(file.suffix):
                found[file] = "code"
            elif file.stat().st_size <= MIB:
                found[file] = "read" if _SETTINGS.fullmatch(file.suffix) else "unknown"
    return found
