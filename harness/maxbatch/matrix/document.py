"""Reads YAML as text, lists and mappings, and remembers the line of each.

PyYAML's own loaders would read `2.10` as 2.1, let a repeated key win in silence, and expand aliases
without limit, so this takes its nodes and makes the values itself.
"""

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
        _Reader(content, document).read()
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


class _Reader(yaml.composer.Composer, yaml.CBaseLoader):
    """The composer is the one in Python, since deep nesting overflows the stack of the one in C."""

    DEFAULT_SCALAR_TAG = ""  # type: ignore[misc]  # leaves a tag only where one was written

    def __init__(self, content: bytes, document: Document) -> None:
        yaml.CBaseLoader.__init__(self, content)
        self.anchors, self._document = {}, document
        self._depth = self._count = 0
        self._sizes: dict[Any, int] = {}  # how many values each node expands to

    def read(self: Any) -> None:
        while self.check_node():
            start = self.peek_event()
            if (data := self._value(self.get_node(), ())) is not None:
                if self._document.data is not None:
                    self._fail(start, "a second document starts here. Remove the '---'.")
                self._document.data = data

    def _fail(self, at: Any, message: str) -> NoReturn:
        raise UserError(f"{self._document.name}:{at.start_mark.line + 1}: {message}")

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._count
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets a later anchor take over a name
        elif self.anchors.get(event.anchor) not in self._sizes:
            self._fail(event, f"*{event.anchor} names no finished &anchor above it.")
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        self._count += self._sizes.get(self.anchors.get(event.anchor), 0 if is_key else 1)
        if self._count > MAX_VALUES:
            self._fail(event, f"more than {MAX_VALUES:,} values with aliases expanded, the limit.")
        self._check_depth(event, self._depth)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        self._sizes[node] = max(self._count - before, 1)
        return node

    def _check_depth(self, at: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._fail(at, f"nested more than {MAX_DEPTH} deep, the limit.")

    def _value(self, node: Any, where: Where) -> Any:
        self._check_depth(node, len(where))  # aliases can nest deeper than the text does
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*where, n)) for n, item in enumerate(node.value)]
        if node.style or node.tag:
            return node.value
        return None if node.value in ("", "~", "null") else Plain(node.value)

    def _child(self, start: Any, node: Any, where: Where) -> Any:
        lines = self._document.lines
        # What an alias brings in was written further up, and is blamed on the place that uses it.
        lines[where] = max(start.start_mark.line + 1, lines[where[:-1]])
        return self._value(node, where)

    def _mapping(self, node: Any, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._fail(key, "a key must be plain text.")
            if key.value in own:
                first = self._document.lines[*where, key.value]
                self._fail(
                    key, f"'{key.value}' repeats line {first}. Remove or rename one of them."
                )
            own[key.value] = self._child(key, value, (*where, key.value))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                self._document.fail((*where, "<<"), "'<<' takes a mapping, such as *name.")
            own = {**other, **own}
        return own
