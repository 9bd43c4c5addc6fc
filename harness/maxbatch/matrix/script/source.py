"""A Python file as text and as a tree, and the local modules that it imports."""

import ast
import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.notebook import notebook_code
from maxbatch.units import MIB, show_bytes

MOST_BYTES = {".ipynb": 256 * MIB, ".py": 8 * MIB}  # a notebook holds its pictures too
MOST_MODULES = 300

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True, eq=False)
class Module:
    path: Path
    text: str
    tree: ast.Module

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """In the order of the text."""
        found = (node for node in ast.walk(self.tree) if hasattr(node, "lineno"))
        return sorted(found, key=lambda node: (vars(node)["lineno"], vars(node)["col_offset"]))

    @functools.cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @functools.cached_property
    def _lines(self) -> list[tuple[int, str]]:
        lines = self.text.split("\n")
        starts = itertools.accumulate((len(line) + 1 for line in lines), initial=0)
        return list(zip(starts, lines, strict=False))

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """From the nearest outwards."""
        while node in self._parents:
            yield (node := self._parents[node])

    def scope(self, node: ast.AST) -> ast.AST:
        scopes = Function | ast.ClassDef | ast.Module
        return next(each for each in self.around(node) if isinstance(each, scopes))

    def span(self, node: ast.expr | ast.stmt | ast.excepthandler) -> tuple[int, int]:
        """In characters of the text, where the tree counts bytes of a line."""

        def offset(number: int | None, column: int | None) -> int:
            start, line = self._lines[(number or 1) - 1]
            return start + len(line.encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)


def last_name(node: ast.AST | None) -> str:
    """Of `a.b.name`, `a["name"]` or a call of either."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
        case ast.Call(func=function):
            return last_name(function)
    return ""


@functools.lru_cache(maxsize=32)
def _parse(path: Path, text: str) -> Module:
    """Many entries of a matrix may name one file, so its tree is shared and must not be changed."""
    with warnings.catch_warnings(action="ignore"):
        return Module(path, text, ast.parse(text))


def read_module(path: Path) -> Module:
    most = MOST_BYTES.get(path.suffix.lower(), MOST_BYTES[".py"])
    try:
        if path.stat().st_size > most:
            raise ScriptError(f"{path.name} is larger than {show_bytes(most)}, the limit")
        content = path.read_bytes()
        is_notebook = path.suffix.lower() == ".ipynb"
        text = notebook_code(content, path.name) if is_notebook else decode_source(content)
        return _parse(path, text)
    except OSError as error:
        raise ScriptError(f"{path.name} cannot be read: {error.strerror}") from None
    except (SyntaxError, ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        where = f" at line {line}" if line else ". Save it as UTF-8"
        raise ScriptError(f"{path.name} is not valid Python{where}") from None


def imported_files(module: Module, node: ast.AST, roots: Sequence[Path]) -> Iterator[Path]:
    """The local files that one statement imports."""
    match node:
        case ast.Import(names=names):
            dotted = [alias.name for alias in names]
        case ast.ImportFrom(module=name, names=names, level=level):
            dotted = [name or "", *(f"{name or ''}.{alias.name}" for alias in names)]
            roots = module.path.parents[level - 1 : level] if level else roots
        case _:
            return
    for parts in (each.strip(".").split(".") for each in dotted):
        for length in range(1, len(parts) + 1):
            bases = (root.joinpath(*parts[:length]) for root in roots)
            files = (f for base in bases for f in (base / "__init__.py", Path(f"{base}.py")))
            yield from itertools.islice(filter(Path.is_file, files), 1)


def with_local_modules(main: Module, folder: Path) -> list[Module]:
    """One that cannot be read is left to the trial, which may never import it."""
    modules, seen, roots = [main], {main.path}, [main.path.parent, folder, folder / "src"]
    for module in modules:
        for file in (f for node in module.nodes for f in imported_files(module, node, roots)):
            if file not in seen and len(seen) < MOST_MODULES:
                seen.add(file)
                with contextlib.suppress(ScriptError):
                    modules.append(read_module(file))
    return modules
