"""Reads YAML as text, lists and mappings, and remembers the line of each.

PyYAML's own loaders would read `2.10` as 2.1, let a repeated key win in silence, and expand aliases
without limit, so this takes its nodes and makes the values itself.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import yaml

from maxbatch.errors import UserError, suggest
from maxbatch.units import MIB, show_bytes

MAX_BYTES = MIB
MAX_VALUES = 50_000
MAX_DEPTH = 20

Where = tuple[str | int, ...]


class Plain(str):
    """Text written without quotes, which as a model's parameter may be a number or a boolean."""


@dataclass(frozen=True)
class Place:
    """A place in a matrix. A mistake that is found there is reported with its file and line."""

    file: str
    folder: Path  # where its paths start from
    lines: dict[Where, int]  # of the whole matrix; the command line has none
    where: Where = ()

    def at(self, *keys: str | int) -> "Place":
        return replace(self, where=(*self.where, *keys))

    def fail(self, message: str) -> NoReturn:
        """Blames the nearest place, this or one around it, that has a line of its own."""
        where = self.where
        while where and where not in self.lines:
            where = where[:-1]
        line = f":{self.lines[where]}" if self.lines else ""
        raise UserError(f"{self.file}{line}: {message}")

    def existing_path(self, typed: str) -> Path:
        """Symlinks are kept: a virtual environment's Python is one, and must stay inside it."""
        try:
            path = self.folder / Path(typed).expanduser()
            if path.exists():
                return path
            near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        except (OSError, RuntimeError) as error:
            self.fail(f"cannot open '{typed}': {error}.")
        hint = suggest(path.name, near)
        hint = hint if hint.startswith("Did") else "Paths start from the matrix's folder."
        self.fail(f"'{typed}' does not exist. {hint}")


def read_document(path: Path) -> tuple[Any, Place]:
    """The file's values, and the place at its top."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {show_bytes(MAX_BYTES)}, the limit for a matrix.")
    top = Place(str(path), path.absolute().parent, {(): 1})
    try:
        return _Reader(content, top).read(), top
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise UserError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {error.problem}. Indent with "
            "spaces, not tabs, and quote a value that has one of { } [ ] , : # % @ in it."
        ) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: not text ({error.reason}). Save it as UTF-8.") from None


class _Reader(yaml.composer.Composer, yaml.CBaseLoader):
    """The composer is the one in Python, since deep nesting overflows the stack of the one in C."""

    DEFAULT_SCALAR_TAG = ""  # type: ignore[misc]  # leaves a tag only where one was written

    def __init__(self, content: bytes, top: Place) -> None:
        yaml.CBaseLoader.__init__(self, content)
        self.anchors, self._top = {}, top
        self._depth = self._count = 0
        self._sizes: dict[Any, int] = {}  # how many values each anchored node expands to

    def read(self: Any) -> Any:
        found = None
        while self.check_node():
            start = self.peek_event()
            if (data := self._value(self.get_node(), ())) is not None:
                if found is not None:
                    self._fail(start, "a second document starts here. Remove the '---'.")
                found = data
        return found

    def _fail(self, at: Any, message: str) -> NoReturn:
        raise UserError(f"{self._top.file}:{at.start_mark.line + 1}: {message}")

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
        if isinstance(event, yaml.ScalarEvent):  # most are, and the general way is slow
            node = self.compose_scalar_node(event.anchor)
        else:
            self._depth += 1
            node = super().compose_node(parent, index)
            self._depth -= 1
        if event.anchor:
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
        # What an alias brings in was written further up, and is blamed on the place that uses it.
        self._top.lines[where] = max(start.start_mark.line + 1, self._top.lines[where[:-1]])
        return self._value(node, where)

    def _mapping(self, node: Any, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._fail(key, "a key must be plain text.")
            if key.value in own:
                first = self._top.lines[*where, key.value]
                self._fail(
                    key, f"'{key.value}' repeats line {first}. Remove or rename one of them."
                )
            own[key.value] = self._child(key, value, (*where, key.value))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                self._top.at(*where, "<<").fail("'<<' takes a mapping, such as *name.")
            own = {**other, **own}
        return own
