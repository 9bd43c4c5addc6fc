"""From a `models:` entry to its models. A model's file is read, and never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from maxbatch import paths
from maxbatch.errors import suggest
from maxbatch.matrix.document import Place
from maxbatch.matrix.expand import expand
from maxbatch.matrix.schema import Axis, ModelEntry
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import parameter

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")

# Each parameter's default, or None where it must be given.
Defaults = dict[str, ast.expr | None]


def _read_signature(place: Place, use: str, file: Path) -> tuple[Defaults, bool]:
    """The parameters of the file's `build`, and whether it takes any others."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except OSError as error:
        place.fail(f"{use} cannot be read: {error.strerror}.")
    except (SyntaxError, ValueError) as error:
        place.fail(f"{use} is not valid Python: {error}.")
    if not any(map(_binds_build, ast.walk(tree))):
        place.fail(f"{use} has no function 'build'. Add 'def build(batch):'.")
    last = next(filter(_binds_build, reversed(tree.body)), None)
    if not isinstance(last, ast.FunctionDef) or last.decorator_list:
        return {}, True  # made at run time, so only a trial can tell
    positional = [arg.arg for arg in last.args.args]
    defaults: Defaults = dict.fromkeys(positional)
    defaults |= zip(reversed(positional), reversed(last.args.defaults), strict=False)
    defaults |= zip([arg.arg for arg in last.args.kwonlyargs], last.args.kw_defaults, strict=True)
    return defaults, last.args.kwarg is not None


def _binds_build(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef(name="build") | ast.Name(id="build", ctx=ast.Store()):
            return True
        case ast.Assign(targets=[ast.Name(id="build")]):
            return True
        case ast.ImportFrom(names=names):
            return any((alias.asname or alias.name) in ("build", "*") for alias in names)
    return False


def expand_model(top: Place, family: str, entry: ModelEntry) -> Iterator[ModelSpec]:
    place = top.at("models", family)
    files, kinds = _files(place, family, entry)
    kinds |= {"batch": int, entry.search: int}
    for key, axis in entry.params.items():
        options = tuple(parameter(option, kinds.get(key)) for option in axis.options)
        entry.params[key] = Axis(options, axis.listed)
    _check_sizes(place, entry)
    firsts: dict[str, str] = {}
    for name, fields in expand(family, entry):
        use, params = fields.pop("use"), fields["params"]
        all_but_compared = use, fields["memory"], params | {fields.pop("compare"): None}
        first = firsts.setdefault(repr(all_but_compared), name)
        # The comparison of the largest size has the need in it.
        asked = (each for each in entry.measure if each != "need" or "max" not in entry.measure)
        fields["measure"] = tuple(dict.fromkeys(asked))
        fields["size"] = params.get(entry.search, 1 if _has_no_size(entry) else None)
        fields["compared_with"] = first if first != name else None
        yield ModelSpec(name, family, files.get(use or family), **fields)


def _placeholders(entry: ModelEntry) -> tuple[str, ...]:
    return tuple(dict.fromkeys(PLACEHOLDER.findall("\0".join(entry.command or ()))))


def _has_no_size(entry: ModelEntry) -> bool:
    """A command that is only followed or timed need not take one."""
    sized = {"max", "need"} & {*entry.measure} or entry.require
    sized = sized or entry.search in _placeholders(entry)
    return bool(entry.command) and not sized


def _check_sizes(place: Place, entry: ModelEntry) -> None:
    if entry.limit < entry.step:
        place.at("limit").fail(f"'limit' is under 'step'. Raise it to {entry.step}.")
    if entry.steps and entry.command:
        place.at("steps").fail("a command runs its own steps. Remove 'steps'.")
    if entry.require and (entry.require > entry.limit or entry.require % entry.step):
        message = "'require' is never tried. Make it a multiple of 'step', at most 'limit'."
        place.at("require").fail(message)
    for name in {"batch", entry.search} & entry.params.keys():
        if not all(type(size) is int and size > 0 for size in entry.params[name].options):
            place.at("params", name).fail(f"'{name}' takes a whole number from 1 up.")
    if "leak" in entry.measure and entry.duration > entry.timeout / 2:
        message = f"a leak is followed for {entry.duration:g} s, over half of 'timeout'."
        place.at("timeout").fail(f"{message} Raise 'timeout' or lower 'duration'.")
    if entry.compare:
        lists = [name for name, axis in entry.params.items() if len(axis.options) > 1]
        if entry.compare not in lists:
            message = f"'{entry.compare}' is not a parameter with several values."
            place.at("compare").fail(f"{message} {suggest(entry.compare, lists)}")


def _files(place: Place, family: str, entry: ModelEntry) -> tuple[dict[str, Path], dict[str, type]]:
    """The file behind each `use`, which defaults to the name, and the parameters' types."""
    if entry.command:
        if entry.use:
            place.at("use").fail("a model has 'use' or 'command'. Remove one.")
        if "/" in entry.command[0] and not PLACEHOLDER.search(entry.command[0]):
            place.at("command").existing_path(entry.command[0])
        names = _placeholders(entry)
        _check_parameters(place, entry, "the command", dict.fromkeys(names), takes_any=False)
        return {}, dict.fromkeys(names, str)  # a program gets its arguments as they were typed
    files: dict[str, Path] = {}
    kinds: dict[str, type] = {}
    for use in entry.use.options if entry.use else [family]:
        files[use] = _file(place.at("use"), use)
        defaults, takes_any = _read_signature(place.at("use"), use, files[use])
        _check_parameters(place, entry, use, defaults, takes_any=takes_any)
        kinds |= {key: type(d.value) for key, d in defaults.items() if isinstance(d, ast.Constant)}
    return files, kinds


def _file(place: Place, use: str) -> Path:
    if use.endswith(".py") or "/" in use:
        return place.existing_path(use)
    shipped = {file.stem: file for file in sorted(paths.MODELS.glob("*.py"))}
    if use not in shipped:
        hint = f"{suggest(use, shipped)} For a file of your own, write 'use: ./{use}.py'."
        place.fail(f"unknown model '{use}'. {hint}")
    return shipped[use]


def _check_parameters(
    place: Place, entry: ModelEntry, owner: str, defaults: Defaults, *, takes_any: bool
) -> None:
    given = {name: place.at("params", name) for name in entry.params}
    if not _has_no_size(entry):
        given.setdefault(entry.search, place.at("search"))
    for name in given:
        if not takes_any and name not in defaults:
            hint = suggest(name, defaults)
            if entry.command:
                hint = f'Put "{{{name}}}" among its arguments.'
            given[name].fail(f"{owner} has no parameter '{name}'. {hint}")
    for name, default in defaults.items():
        if default is None and name not in given:
            place.at("params").fail(f"{owner} needs '{name}'. Give it under 'params'.")
