"""From a `models:` entry to its models. A model's file is read, and never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch import paths
from maxbatch.errors import suggest
from maxbatch.matrix.document import Document, Where
from maxbatch.matrix.expand import Axes, existing_path, expand
from maxbatch.matrix.schema import Axis, ModelEntry
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import parameter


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


PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")


def model_axes(entry: ModelEntry, memory: Axis | None) -> Axes:
    axes = {("use",): entry.use, ("memory",): entry.memory or memory}
    return {
        **{key: axis for key, axis in axes.items() if axis},
        **{("params", name): axis for name, axis in entry.params.items()},
    }


def expand_model(
    document: Document,
    folder: Path,
    family: str,
    entry: ModelEntry,
    memory: Axis | None,
) -> Iterator[ModelSpec]:
    where: Where = ("models", family)
    files, kinds = _files(document, where, folder, family, entry)
    kinds |= {"batch": int, entry.search: int}
    for key, axis in entry.params.items():
        options = tuple(parameter(option, kinds.get(key)) for option in axis.options)
        entry.params[key] = Axis(options, axis.listed)
    _check_sizes(document, where, entry)
    firsts: dict[str, str] = {}
    for name, chosen in expand(family, model_axes(entry, memory)):
        others = [value for key, value in chosen.items() if key != ("params", entry.compare)]
        first = firsts.setdefault(repr(others), name)
        yield ModelSpec(
            name=name,
            family=family,
            file=files.get(chosen.get(("use",), family)),
            command=tuple(entry.command) if entry.command else None,
            params={key[1]: value for key, value in chosen.items() if key[0] == "params"},
            memory=chosen.get(("memory",)),
            measure=tuple(dict.fromkeys(entry.measure)),
            search=entry.search,
            step=entry.step,
            limit=entry.limit,
            timeout=entry.timeout,
            duration=entry.duration,
            require=entry.require,
            size=chosen.get(("params", entry.search), 1 if _has_no_size(entry) else None),
            compared_with=first if first != name else None,
        )


def _placeholders(entry: ModelEntry) -> tuple[str, ...]:
    return tuple(dict.fromkeys(PLACEHOLDER.findall("\0".join(entry.command or ()))))


def _has_no_size(entry: ModelEntry) -> bool:
    """A command that is only followed or timed need not take one."""
    sized = "max" in entry.measure or entry.require or entry.search in _placeholders(entry)
    return bool(entry.command) and not sized


def _check_sizes(document: Document, where: Where, entry: ModelEntry) -> None:
    if entry.limit < entry.step:
        document.fail((*where, "limit"), f"'limit' is under 'step'. Raise it to {entry.step}.")
    if entry.require and (entry.require > entry.limit or entry.require % entry.step):
        message = "'require' is never tried. Make it a multiple of 'step', at most 'limit'."
        document.fail((*where, "require"), message)
    for name in {"batch", entry.search} & entry.params.keys():
        if not all(type(size) is int and size > 0 for size in entry.params[name].options):
            document.fail((*where, "params", name), f"'{name}' takes a whole number from 1 up.")
    if "leak" in entry.measure and entry.duration > entry.timeout / 2:
        message = f"a leak is followed for {entry.duration:g} s, over half of 'timeout'."
        document.fail((*where, "timeout"), f"{message} Raise 'timeout' or lower 'duration'.")
    if entry.compare:
        lists = [name for name, axis in entry.params.items() if len(axis.options) > 1]
        if entry.compare not in lists:
            message = f"'{entry.compare}' is not a parameter with several values."
            document.fail((*where, "compare"), f"{message} {suggest(entry.compare, lists)}")


def _files(
    document: Document, where: Where, folder: Path, family: str, entry: ModelEntry
) -> tuple[dict[str, Path], dict[str, type]]:
    """The file behind each `use`, which defaults to the name, and the parameters' types."""
    if entry.command:
        if entry.use:
            document.fail((*where, "use"), "a model has 'use' or 'command'. Remove one.")
        if "/" in entry.command[0] and not PLACEHOLDER.search(entry.command[0]):
            existing_path(document, (*where, "command"), folder, entry.command[0])
        names = _placeholders(entry)
        _check_parameters(document, where, entry, "the command", Signature(names, names))
        return {}, dict.fromkeys(names, str)  # a program gets its arguments as they were typed
    files: dict[str, Path] = {}
    kinds: dict[str, type] = {}
    for use in entry.use.options if entry.use else [family]:
        files[use] = _file(document, (*where, "use"), folder, use)
        try:
            signature = read_signature(files[use])
        except NotAModelError as error:
            document.fail((*where, "use"), f"{use} {error}.")
        _check_parameters(document, where, entry, use, signature)
        kinds |= signature.kinds
    return files, kinds


def _file(document: Document, where: Where, folder: Path, use: str) -> Path:
    if use.endswith(".py") or "/" in use:
        return existing_path(document, where, folder, use)
    shipped = {file.stem: file for file in sorted(paths.MODELS.glob("*.py"))}
    if use not in shipped:
        hint = f"{suggest(use, shipped)} For a file of your own, write 'use: ./{use}.py'."
        document.fail(where, f"unknown model '{use}'. {hint}")
    return shipped[use]


def _check_parameters(
    document: Document, where: Where, entry: ModelEntry, owner: str, signature: Signature
) -> None:
    places = {name: (*where, "params", name) for name in entry.params}
    if not _has_no_size(entry):
        places.setdefault(entry.search, (*where, "search"))
    for name, place in places.items():
        if not signature.takes(name):
            hint = suggest(name, signature.names)
            if entry.command:
                hint = f'Put "{{{name}}}" among its arguments.'
            document.fail(place, f"{owner} has no parameter '{name}'. {hint}")
    for name in signature.required:
        if name not in places:
            document.fail((*where, "params"), f"{owner} needs '{name}'. Give it under 'params'.")
