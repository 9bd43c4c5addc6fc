"""Expands an entry's lists into a product, and names each result."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from maxbatch.errors import suggest
from maxbatch.matrix.document import Document, Where
from maxbatch.matrix.schema import Axis
from maxbatch.secrecy import KNOWN_TOKEN, looks_secret

# A key is the path to the axis inside its entry, such as ("params", "backbone").
Axes = Mapping[tuple[str, ...], Axis]


def count(axes: Axes) -> int:
    return math.prod(len(axis.options) for axis in axes.values())


def expand(family: str, axes: Axes) -> Iterator[tuple[str, dict[tuple[str, ...], Any]]]:
    columns = [
        list(zip(_labels(key[-1], axis), axis.options, strict=True)) for key, axis in axes.items()
    ]
    for row in itertools.product(*columns):
        labels = ",".join(label for label, _ in row if label)
        chosen = {key: option for key, (_, option) in zip(axes, row, strict=True)}
        yield (f"{family}[{labels}]" if labels else family), chosen


def _labels(key: str, axis: Axis) -> list[str]:
    """Names are published, so a path gives its last part and a secret gives its position."""
    if not axis.listed:
        return [""]
    shown = [option_label(option) for option in axis.options]
    is_private = looks_secret(key) or any(map(_has_private_part, shown))
    if len(set(shown)) < len(shown) or is_private:
        shown = [f"#{position}" for position in range(1, len(shown) + 1)]
    return [f"{key}={label}" for label in shown]


def _has_private_part(label: str) -> bool:
    keys = re.findall(r"([\w-]+)\"?[:=]", label)
    address = re.search(r"<|://|(?<![\w.])~?/\w", label)
    return bool(address or KNOWN_TOKEN.search(label)) or any(map(looks_secret, keys))


def option_label(option: Any) -> str:
    return _show(_shorten(option))


def _shorten(option: Any) -> Any:
    if isinstance(option, str) and (
        found := re.fullmatch(r"(?:[^/]+://[^/]*|~[^/]*)?(/.*)?", option)
    ):
        return PurePosixPath((found[1] or "").partition("?")[0]).name
    return option


def _show(option: Any) -> str:
    if option is None or isinstance(option, bool | list | dict):
        return json.dumps(option, separators=(",", ":"), ensure_ascii=False)
    return str(option)


def existing_path(document: Document, where: Where, folder: Path, typed: str) -> Path:
    """Symlinks are kept: a virtual environment's Python is one, and must stay inside it."""
    try:
        path = folder / Path(typed).expanduser()
        if path.exists():
            return path
        near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    except (OSError, RuntimeError) as error:
        document.fail(where, f"cannot open '{typed}': {error}.")
    hint = suggest(path.name, near)
    hint = hint if hint.startswith("Did") else "Paths start from the matrix's folder."
    document.fail(where, f"'{typed}' does not exist. {hint}")
