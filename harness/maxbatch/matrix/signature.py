"""Reads the parameters of a model's `build` without running the file."""

import ast
import warnings
from dataclasses import dataclass
from pathlib import Path


class NotAModelError(Exception):
    """Its message follows the file's name."""


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    takes_any: bool = False

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names


def read_signature(file: Path) -> Signature:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except OSError as error:
        raise NotAModelError(f"cannot be read: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise NotAModelError(f"is not valid Python: {error}") from None
    builds = [node for node in ast.walk(tree) if _binds_build(node)]
    if not builds:
        raise NotAModelError("has no function 'build'. Add 'def build(batch):'")
    own = [node for node in builds if node in tree.body]
    last = own[-1] if own else None
    if not isinstance(last, ast.FunctionDef) or last.decorator_list:
        return Signature(takes_any=True)  # made at run time, so only a trial can tell
    positional, keyword = last.args.args, last.args.kwonlyargs
    required = positional[: len(positional) - len(last.args.defaults)]
    required += [
        arg for arg, value in zip(keyword, last.args.kw_defaults, strict=True) if not value
    ]
    return Signature(
        names=tuple(arg.arg for arg in positional + keyword),
        required=tuple(arg.arg for arg in required),
        takes_any=last.args.kwarg is not None,
    )


def _binds_build(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef(name="build") | ast.Name(id="build", ctx=ast.Store()):
            return True
        case ast.Assign(targets=[ast.Name(id="build")]):
            return True
        case ast.ImportFrom(names=names):
            return any((alias.asname or alias.name) in ("build", "*") for alias in names)
    return False
