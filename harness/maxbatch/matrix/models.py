"""From a `models:` entry to its models."""

import re
from collections.abc import Iterator
from pathlib import Path

from maxbatch import paths
from maxbatch.errors import suggest
from maxbatch.matrix.document import Document, Where
from maxbatch.matrix.expand import Axes, existing_path, expand
from maxbatch.matrix.schema import Axis, ModelEntry
from maxbatch.matrix.signature import NotAModelError, Signature, read_signature
from maxbatch.matrix.specs import ModelSpec
from maxbatch.matrix.values import parameter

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
