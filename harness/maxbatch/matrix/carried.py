"""The user's files that a reproduction script carries, and those that it can only name."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.source import read_module
from maxbatch.paths import public_name
from maxbatch.secrecy import looks_secret
from maxbatch.units import MIB

MOST_SETTINGS_BYTES, MOST_BYTES = 2**16, 2 * MIB  # of one file of settings, and of all
_CODE = re.compile(r"\.(py|ipynb|sh)")
_SETTINGS = re.compile(r"\.(json|ya?ml|toml|cfg|ini|gin)")


@dataclass
class Carried:
    texts: dict[str, str] = field(default_factory=dict)  # by the name that it has in the script
    names: dict[Path, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(Path(name).suffix))


def _text(file: Path, name: str) -> str | None:
    """None for data, and for what is hidden or named like a secret, as .env is."""
    is_private = any(part.startswith(".") for part in Path(name).parts) or looks_secret(file.stem)
    try:
        if file.suffix.lower() in (".py", ".ipynb"):
            return read_module(file).text
        is_small = file.stat().st_size <= MOST_SETTINGS_BYTES
        if is_small and not is_private and (is_code(name) or _SETTINGS.fullmatch(file.suffix)):
            return file.read_bytes().decode()
    except (OSError, ValueError, ScriptError):
        pass
    return None


def carried_files(used: Iterable[str], model: Path | None, folder: Path) -> Carried:
    """Of the files that a cell's trials used. Those beside a model outside `folder` join it."""
    found, size = Carried(), 0
    homes = [folder, folder.resolve(), *([model.parent] if model else [])]
    files = {Path(os.path.normpath(path)) for path in used}
    for file in [*filter(None, [model]), *sorted(files - {model})]:
        home = next((each for each in homes if file.is_relative_to(each)), None)
        name = str(file.relative_to(home)) if home else file.name
        text = _text(file, name) if home else None
        if text is not None and (file == model or size + len(text) <= MOST_BYTES):
            size += len(text)
            name += ".py" * (file.suffix.lower() == ".ipynb")
            found.texts[name], found.names[file] = text, name
        elif home or file.suffix.lower() == ".py":
            found.left_out.append(public_name(file, folder))
    return found
