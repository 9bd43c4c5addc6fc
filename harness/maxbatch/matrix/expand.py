"""Expands an entry's lists into a product, and names each result."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from maxbatch.matrix.schema import Axis, Section
from maxbatch.secrecy import KNOWN_TOKEN, looks_secret


def _axes(entry: Section) -> Iterator[tuple[str | None, str, Axis]]:
    """Each with its key, and with the mapping that it is in, such as `params`, if any."""
    for key, value in entry:
        if isinstance(value, dict):
            yield from ((key, name, axis) for name, axis in value.items())
        elif isinstance(value, Axis):
            yield None, key, value


def count(entry: Section) -> int:
    return math.prod(len(axis.options) for _, _, axis in _axes(entry))


def expand(family: str, entry: Section) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination's name, and the entry's fields with one option in place of each axis."""
    axes = list(_axes(entry))
    columns = [zip(_labels(key, axis), axis.options, strict=True) for _, key, axis in axes]
    for row in itertools.product(*columns):
        fields: dict[str, Any] = {key: {} if isinstance(v, dict) else v for key, v in entry}
        for (mapping, key, _), (_, option) in zip(axes, row, strict=True):
            (fields[mapping] if mapping else fields)[key] = option
        labels = ",".join(label for label, _ in row if label)
        yield (f"{family}[{labels}]" if labels else family), fields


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
    if isinstance(option, str):
        path = re.fullmatch(r"(?:[^/]+://[^/]*|~[^/]*)?(/.*)?", option)
        return PurePosixPath((path[1] or "").partition("?")[0]).name if path else option
    if option is None or isinstance(option, bool | list | dict):
        return json.dumps(option, separators=(",", ":"), ensure_ascii=False)
    return str(option)
