"""Puts a matrix together, from a file or the command line, and checks what spans its sections."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maxbatch import paths
from maxbatch.errors import UserError, suggest
from maxbatch.frameworks.switches import THROUGH_KERAS
from maxbatch.matrix.document import Place, read_document
from maxbatch.matrix.environments import RESERVED_VARIABLES, expand_environment
from maxbatch.matrix.expand import count
from maxbatch.matrix.models import expand_model
from maxbatch.matrix.schema import MatrixFile, validate
from maxbatch.matrix.specs import CellSpec, DeviceChoice, EnvironmentSpec, Matrix, ModelSpec, choose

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
    return build_matrix(path.absolute(), *read_document(path))


def build_matrix(path: Path, data: Any, top: Place) -> Matrix:
    file = validate(data, top)
    for entry in file.models.values():
        entry.memory = entry.memory or file.memory
    _check_whole(top, file)
    environments = {
        spec.name: spec
        for family in file.environments
        for spec in expand_environment(top, file, family)
    }
    places: dict[str, str] = {}
    models = {
        spec.name: spec for item in file.models.items() for spec in expand_model(top, *item, places)
    }
    cells = _cells(top.at("exclude"), file, environments, models)
    _check_switches(top, cells)
    wanted = [] if file.baseline is None else [file.baseline]
    return Matrix(
        path=path,
        folder=top.folder,
        device=_device(file),
        meter=file.meter,
        threads=file.threads,
        baseline=_choose(top.at("baseline"), "environment", wanted, environments)[0],
        resolution=file.resolution,
        threshold=file.threshold,
        environments=environments,
        models=models,
        cells=cells,
        batch_places=places,
    )


def _check_switches(top: Place, cells: Sequence[CellSpec]) -> None:
    with_keras = {cell.environment.name for cell in cells if not cell.model.command}
    for spec in (cell.environment for cell in cells if cell.environment.name not in with_keras):
        for key in spec.switches.keys() & THROUGH_KERAS:
            message = f"'{key}' cannot reach a command. Give its script in 'use', or remove it."
            top.at("environments", spec.family, key).fail(message)


def _device(file: MatrixFile) -> DeviceChoice:
    """The process meter sees main memory alone, unless the model is a command."""
    has_build = any(not entry.command for entry in file.models.values())
    return "cpu" if file.meter == "process" and has_build else file.device


def _check_whole(top: Place, file: MatrixFile) -> None:
    cells = sum(map(count, file.environments.values())) * sum(map(count, file.models.values()))
    if cells > MAX_CELLS:
        size = f"{cells:,}" if cells < 10**12 else "over a trillion"
        message = f"the lists expand to {size} cells, and the limit is {MAX_CELLS:,}."
        top.at("models").fail(f"{message} Shorten them, or split the matrix.")
    if len(file.exclude) > MAX_EXCLUSIONS:
        top.at("exclude").fail(f"more than {MAX_EXCLUSIONS:,} exclusions, the limit.")
    for section in ("environments", "models"):
        for name in getattr(file, section):
            if not (0 < len(name) <= MAX_NAME and name.isprintable()) or set(name) & set("[]@"):
                message = f"a name has 1 to {MAX_NAME} printable characters, without [ ] or @."
                top.at(section, name).fail(f"{message} Rename this one.")
    for name in RESERVED_VARIABLES.keys() & set(file.pass_env):
        top.at("pass_env").fail(f"maxbatch sets {name} itself. Remove it.")
    if file.device == "gpu" and file.meter == "process":
        top.at("meter").fail("the process meter cannot see a GPU's memory. Remove 'meter'.")


def _choose(place: Place, kind: str, names: list[str], among: dict[str, Any]) -> list[str]:
    try:
        return list(choose(kind, names, among.values()))
    except UserError as error:
        place.fail(str(error))


def _cells(
    place: Place,
    file: MatrixFile,
    environments: dict[str, EnvironmentSpec],
    models: dict[str, ModelSpec],
) -> tuple[CellSpec, ...]:
    excluded: set[tuple[str, str]] = set()
    for n, rule in enumerate(file.exclude):
        if not (rule.environment or rule.model):
            place.at(n).fail("this exclusion is empty. Name an 'environment' or a 'model'.")
        rows = _choose(place.at(n, "model"), "model", rule.model, models)
        columns = _choose(place.at(n, "environment"), "environment", rule.environment, environments)
        excluded.update(itertools.product(rows, columns))
    cells = tuple(
        CellSpec(environment, model)
        for model in models.values()
        for environment in environments.values()
        if (model.name, environment.name) not in excluded
    )
    if not cells:
        place.fail("every cell is excluded. Remove an exclusion.")
    return cells
