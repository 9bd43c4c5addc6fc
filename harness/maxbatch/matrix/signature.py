"""Reads the parameters of a model's `build` without running the file."""

import ast
import warnings
from dataclasses import dataclass, field
from pathlib import Path


class NotAModelError(Exception):
    """Its message follows the file's name."""


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    takes_any: bool = False
    kinds: dict[str, type] = field(default_factory=dict)  # of the defaults that are literals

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
    positional = [arg.arg for arg in last.args.args]
    defaults: dict[str, ast.expr | None] = dict.fromkeys(positional)
    defaults |= zip(reversed(positional), reversed(last.args.defaults), strict=False)
    defaults |= zip([arg.arg for arg in last.args.kwonlyargs], last.args.kw_defaults, strict=True)
    return Signature(
        names=tuple(defaults),
        required=tuple(name for name, default in defaults.items() if default is None),
        takes_any=last.args.kwarg is not None,
        kinds={n: type(d.value) for n, d in defaults.items() if isinstance(d, ast.Constant)},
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
