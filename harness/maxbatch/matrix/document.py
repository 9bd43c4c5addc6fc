"""Reads YAML as text, lists and mappings, and remembers the line of each.

PyYAML's own loaders would read `2.10` as 2.1, let a repeated key win in silence, and expand aliases
without limit, so this builds the tree from the parser's events.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from maxbatch.errors import UserError
from maxbatch.units import MIB, show_bytes

MAX_BYTES = MIB
MAX_VALUES = 50_000
MAX_DEPTH = 20

Where = tuple[str | int, ...]


class Plain(str):
    """Text written without quotes, which as a model's parameter may be a number or a boolean."""


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[Where, int] = field(default_factory=dict)

    def fail(self, where: Where, message: str) -> NoReturn:
        """Blame the nearest place at or above `where` that has a line of its own."""
        while where and where not in self.lines:
            where = where[:-1]
        line = f":{self.lines.get(where, 1)}" if self.lines else ""
        raise UserError(f"{self.name}{line}: {message}")


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {show_bytes(MAX_BYTES)}, the limit for a matrix.")
    document = Document(str(path), lines={(): 1})
    try:
        _Builder(document, yaml.parse(content, yaml.CSafeLoader)).build()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise UserError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {error.problem}. Indent with "
            "spaces, not tabs, and quote a value that has one of { } [ ] , : # % @ in it."
        ) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: not text ({error.reason}). Save it as UTF-8.") from None
    return document


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def build(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                data = self._value(next(self._events), ())
                if data is not None and self._document.data is not None:
                    self._fail(event, "a second document starts here. Remove the '---'.")
                if data is not None:
                    self._document.data = data

    def _fail(self, event: Any, message: str) -> NoReturn:
        raise UserError(f"{self._document.name}:{_line(event)}: {message}")

    def _spend(self, event: Any, count: int) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            self._fail(event, f"more than {MAX_VALUES:,} values with aliases expanded, the limit.")

    def _value(self, event: Any, where: Where) -> Any:
        if len(where) > MAX_DEPTH:
            self._fail(event, f"nested more than {MAX_DEPTH} deep, the limit.")
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._fail(event, f"*{event.anchor} names no finished &anchor above it.")
            value, count = self._anchors[event.anchor]
            self._spend(event, count)
            return value
        before = self._count
        self._spend(event, 1)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(where)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(where)
        elif event.style or event.tag:
            value = event.value
        else:
            value = None if event.value in ("", "~", "null") else Plain(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _sequence(self, where: Where) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._document.lines[*where, len(items)] = _line(event)
            items.append(self._value(event, (*where, len(items))))
        return items

    def _mapping(self, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._fail(event, "a key must be plain text.")
            key = event.value
            if key in own:
                first = self._document.lines[*where, key]
                self._fail(event, f"'{key}' repeats line {first}. Remove or rename one of them.")
            self._document.lines[*where, key] = _line(event)
            own[key] = self._value(next(self._events), (*where, key))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                self._document.fail((*where, "<<"), "'<<' takes a mapping, such as *name.")
            own = {**other, **own}
        return own
