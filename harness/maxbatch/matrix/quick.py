"""The matrix that a model's file and some options stand for."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from maxbatch.errors import UserError
from maxbatch.matrix.document import Place
from maxbatch.matrix.environments import dependency_file_in
from maxbatch.matrix.load import build_matrix
from maxbatch.matrix.refs import WORKING_TREE, find_checkout, tree_of
from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.plan import is_script
from maxbatch.matrix.script.source import read_module
from maxbatch.matrix.specs import Matrix

SUFFIXES = ".py", ".ipynb"


class QuickOptions(NamedTuple):
    """Each has the name of its option, but for `packages`."""

    tensorflow: Sequence[str] = ()
    torch: Sequence[str] = ()
    jax: Sequence[str] = ()
    requirements: Sequence[str] = ()
    refs: Sequence[str] = ()
    packages: Sequence[str] = ()
    memory: str | None = None
    batch_name: str | None = None
    args: str | None = None

    def arguments(self) -> Iterator[str]:
        for name, given in self._asdict().items():
            flag = "--with" if name == "packages" else f"--{name.replace('_', '-')}"
            for value in [given] if isinstance(given, str) else given or ():
                yield from [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _split(given: Sequence[str], separators: str = r"[,\s]+") -> list[str]:
    return [word.strip() for typed in given for word in re.split(separators, typed) if word.strip()]


def _folder(model: Path) -> Path:
    """A script runs from here, as with `python SCRIPT`, and anything else from its own folder."""
    try:
        is_from_here = model.suffix.lower() == ".py" and model.is_relative_to(Path.cwd())
        return (
            Path.cwd()
            if is_from_here and is_script(read_module(model), Path.cwd(), "batch")
            else model.parent
        )
    except ScriptError:  # the matrix says so
        return model.parent


def _own_dependencies(model: Path, folder: Path, ref: str) -> dict[str, str]:
    """The nearest that the ref has, from the model's folder up."""
    checkout, tree = find_checkout(folder, ref), tree_of(folder)
    for outer in (each for each in model.resolve().parents if each.is_relative_to(tree)):
        there, typed = checkout.place(outer) if checkout else outer, os.path.relpath(outer, folder)
        if (there / "uv.lock").is_file():
            return {"project": typed}
        if file := dependency_file_in(there):
            return {"requirements": f"{typed}/{file.name}"}
    return {}


def quick_matrix(model: Path, options: QuickOptions) -> Matrix:
    model = Path(os.path.normpath(model.absolute()))
    folder = _folder(model)
    # An entry each, so that each has the dependencies of its own day.
    versions = {
        f"{prefix}{'' if version[0].isdigit() else '-'}{version}": {key: version}
        for key, prefix in (("tensorflow", "tf"), ("torch", "torch"), ("jax", "jax"))
        for version in _split(getattr(options, key))
    }
    typed = _split(options.requirements, ",")
    # Names are published, so they have as little of a path as tells them apart.
    length = 1 if len({Path(each).name for each in typed}) == len(set(typed)) else 2
    names = ["/".join(Path(each).parts[-length:]).lstrip("/") for each in typed]
    names = (
        names if len(set(names)) == len(set(typed)) else [f"#{n}" for n in range(1, len(typed) + 1)]
    )
    files = {
        n: {"requirements": str(Path(x).absolute())} for n, x in zip(names, typed, strict=True)
    }
    refs = {"working-tree" if x == WORKING_TREE else x: {"ref": x} for x in _split(options.refs)}
    if not (axes := [axis for axis in (refs, files, versions) if axis]):
        raise UserError(
            f"Say what to compare {model.name} on, as in --tensorflow 2.15,2.22. There are also "
            "--torch, --jax, --requirements and --refs."
        )
    environments = {}
    for row in itertools.product(*(axis.items() for axis in axes)):
        entry: dict[str, Any] = {key: value for _, part in row for key, value in part.items()}
        if refs and not (files or versions):
            entry |= _own_dependencies(model, folder, entry["ref"])
        names = [name for (name, _), axis in zip(row, axes, strict=True) if len(axis) > 1]
        name = re.sub(r"[][@]", "_", "+".join(names) or row[-1][0])
        environments[name] = entry | {"packages": list(options.packages)}
    entry = {"use": f"./{model.relative_to(folder)}"}
    try:
        entry |= {"args": shlex.split(options.args)} if options.args else {}
    except ValueError as error:
        raise UserError(f"--args cannot be read as a shell would: {error}.") from None
    entry |= {"batch_name": options.batch_name} if options.batch_name else {}
    data = {"environments": environments, "models": {re.sub(r"[][@]", "_", model.stem): entry}}
    memory = {} if options.memory is None else {"memory": options.memory}
    return build_matrix(model, data | memory, Place("the command line", folder, {}))
