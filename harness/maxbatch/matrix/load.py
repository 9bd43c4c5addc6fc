"""Puts a matrix together, from a file or the command line, and checks what spans its sections."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from maxbatch import paths
from maxbatch.errors import UserError, suggest
from maxbatch.matrix.document import Document, Where, read_document
from maxbatch.matrix.environments import RESERVED_VARIABLES, environment_axes, expand_environment
from maxbatch.matrix.expand import count
from maxbatch.matrix.models import expand_model, model_axes
from maxbatch.matrix.schema import MatrixFile, validate
from maxbatch.matrix.specs import CellSpec, EnvironmentSpec, Matrix, ModelSpec, choose

MAX_CELLS = 10_000
MAX_EXCLUSIONS = 1_000
MAX_NAME = 100


def find_matrix(typed: str) -> Path:
    """A file, or else the name of a shipped matrix."""
    shipped = {
        file.relative_to(paths.MATRICES).with_suffix("").as_posix(): file
        for file in sorted(paths.MATRICES.rglob("*.yaml"))
    }
    path = Path(typed)
    if path.exists() and not path.is_dir():
        return path
    if typed not in shipped:
        near = [str(file) for file in path.parent.glob("*.y*ml")]
        raise UserError(f"{typed}: no such matrix. {suggest(typed, [*near, *shipped])}")
    return shipped[typed]


def load_matrix(path: Path) -> Matrix:
    return build_matrix(read_document(path), path.absolute(), path.absolute().parent)


def build_matrix(document: Document, path: Path, folder: Path) -> Matrix:
    file = validate(document)
    _check_whole(document, file)
    passed = {name: os.environ[name] for name in file.pass_env if name in os.environ}
    environments = {
        spec.name: replace(spec, variables=passed | spec.variables)
        for family, entry in file.environments.items()
        for spec in expand_environment(document, folder, family, entry, file.as_of)
    }
    models = {
        spec.name: spec
        for family, entry in file.models.items()
        for spec in expand_model(document, folder, family, entry, file.memory)
    }
    wanted = [] if file.baseline is None else [file.baseline]
    baselines = _choose(document, ("baseline",), "environment", wanted, environments.values())
    return Matrix(
        path=path,
        folder=folder,
        device=file.device,
        meter=file.meter,
        threads=file.threads,
        baseline=next(iter(baselines)),
        resolution=file.resolution,
        threshold=file.threshold,
        environments=environments,
        models=models,
        cells=_cells(document, file, environments, models),
    )


def _check_whole(document: Document, file: MatrixFile) -> None:
    cells = sum(count(environment_axes(entry)) for entry in file.environments.values())
    cells *= sum(count(model_axes(entry, file.memory)) for entry in file.models.values())
    if cells > MAX_CELLS:
        size = f"{cells:,}" if cells < 10**12 else "over a trillion"
        message = f"the lists expand to {size} cells, and the limit is {MAX_CELLS:,}."
        document.fail(("models",), f"{message} Shorten them, or split the matrix.")
    if len(file.exclude) > MAX_EXCLUSIONS:
        document.fail(("exclude",), f"more than {MAX_EXCLUSIONS:,} exclusions, the limit.")
    for section in ("environments", "models"):
        for name in getattr(file, section):
            if not (0 < len(name) <= MAX_NAME and name.isprintable()) or set(name) & set("[]@"):
                message = f"a name has 1 to {MAX_NAME} printable characters, without [ ] or @."
                document.fail((section, name), f"{message} Rename this one.")
    for name in RESERVED_VARIABLES.keys() & set(file.pass_env):
        document.fail(("pass_env",), f"maxbatch sets {name} itself. Remove it.")
    if file.device == "gpu" and file.meter == "process":
        document.fail(("meter",), "the process meter cannot see a GPU's memory. Remove 'meter'.")


def _choose(
    document: Document,
    where: Where,
    kind: str,
    names: list[str],
    among: Iterable[EnvironmentSpec | ModelSpec],
) -> dict[str, None]:
    try:
        return choose(kind, names, among)
    except UserError as error:
        document.fail(where, str(error))


def _cells(
    document: Document,
    file: MatrixFile,
    environments: dict[str, EnvironmentSpec],
    models: dict[str, ModelSpec],
) -> tuple[CellSpec, ...]:
    excluded: set[tuple[str, str]] = set()
    for index, rule in enumerate(file.exclude):
        where = ("exclude", index)
        if not (rule.environment or rule.model):
            document.fail(where, "this exclusion is empty. Name an 'environment' or a 'model'.")
        rows = _choose(document, (*where, "model"), "model", rule.model, models.values())
        columns = _choose(
            document,
            (*where, "environment"),
            "environment",
            rule.environment,
            environments.values(),
        )
        excluded.update(itertools.product(rows, columns))
    cells = tuple(
        CellSpec(environment, model)
        for model in models.values()
        for environment in environments.values()
        if (model.name, environment.name) not in excluded
    )
    if not cells:
        document.fail(("exclude",), "every cell is excluded. Remove an exclusion.")
    return cells


def quick_matrix(
    model: Path, tensorflow: Sequence[str], memory: str | None, packages: Sequence[str]
) -> Matrix:
    versions = [version for typed in tensorflow for version in typed.replace(",", " ").split()]
    if not versions:
        raise UserError(f"Say which versions to try {model} on, as in --tensorflow 2.15,2.20.")
    model = model.absolute()
    data: dict[str, Any] = {
        # An entry each, so that each has the dependencies of its own day.
        "environments": {
            f"tf{'' if version[0].isdigit() else '-'}{version}": {
                "tensorflow": version,
                "packages": list(packages),
            }
            for version in versions
        },
        "models": {model.stem: {"use": f"./{model.name}"}},
    }
    if memory is not None:
        data["memory"] = memory
    return build_matrix(Document("the command line", data), model, model.parent)
