"""A matrix with its lists expanded: what the rest of maxbatch reads."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from maxbatch import paths
from maxbatch.errors import UserError, suggest
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.matrix.refs import Checkout
from maxbatch.matrix.values import Memory
from maxbatch.results.format import MeterName, MetricName
from maxbatch.worker.protocol import Prelude

DeviceChoice = Literal["auto", "cpu", "gpu"]
Shard = tuple[int, int]  # its number from 1, and how many there are


@dataclass(frozen=True)
class Pin:
    """One package, at a version or from a source, or as a requirement that was written out."""

    name: str
    extras: tuple[str, ...] = ()
    version: str | None = None  # as typed; may be `latest` or `nightly`
    source: Path | str | None = None  # a folder, a wheel, or a URL
    requirement: str | None = None

    @property
    def is_exact(self) -> bool:
        if not (self.version and self.version[0].isdigit()):
            return False
        parsed = Version(self.version)
        return len(parsed.release) > 2 or parsed.public != parsed.base_version or bool(parsed.local)

    @property
    def specifier(self) -> str:
        """A version of one or two parts stands for its newest patch."""
        if not (self.version and self.version[0].isdigit()):
            return ""
        return f"=={self.version}" if self.is_exact else f"=={self.version}.*"


@dataclass(frozen=True)
class EnvironmentSpec:
    name: str
    family: str  # the name before any list was expanded
    pins: tuple[Pin, ...] = ()
    python: str | None = None
    backend: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    cuda_home: Path | None = None
    cudnn_home: Path | None = None
    switches: dict[str, str] = field(default_factory=dict)  # xla, precision and the like
    preludes: tuple[Prelude, ...] = ()  # of remedies
    as_of: str | None = None
    requirements: Path | None = None
    project: Path | None = None
    interpreter: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)  # those of `pass_env` too
    lock: tuple[str, ...] | None = None  # exactly these packages, with nothing to resolve
    lock_is_users: bool = False  # that lock was its owner's, so maxbatch adds no CUDA unasked
    checkout: Checkout | None = None  # of its `ref`, in which the paths above lie

    @property
    def framework(self) -> str | None:
        """Where the matrix says. Otherwise the packages that it turns out to have decide."""
        pinned = [p.name for p in self.pins if p.name in FRAMEWORKS and not p.requirement]
        named = self.backend or self.variables.get("KERAS_BACKEND")
        return named or (pinned[0] if len(pinned) == 1 and not self.requirements else None)

    def place(self, path: Path) -> Path:
        """Where it has a path of the working tree."""
        return self.checkout.place(path) if self.checkout else path

    def at(self, checkout: Checkout | None) -> "EnvironmentSpec":
        """The same at another ref, with the dependency files of that."""

        def moved(path: Any) -> Any:
            if not isinstance(path, Path):
                return path
            path = (
                self.checkout.origin(path) if self.checkout else path.parent.resolve() / path.name
            )
            return checkout.place(path) if checkout else path

        pins = tuple(replace(pin, source=moved(pin.source)) for pin in self.pins)
        files = {"requirements": moved(self.requirements), "project": moved(self.project)}
        return replace(self, checkout=checkout, pins=pins, **files)

    def apart_from_packages(self) -> "EnvironmentSpec":
        """Without its name, and all that only chooses which Python and packages it gets."""
        chosen: Any = dict.fromkeys(("python", "as_of", "requirements", "lock"))
        return replace(self, name="", family="", pins=(), lock_is_users=False, **chosen)

    @property
    def user_managed(self) -> bool:
        return bool(self.interpreter or self.project or self.requirements or self.lock_is_users)

    def pin(self, name: str) -> Pin | None:
        return next((pin for pin in self.pins if pin.name == name), None)


@dataclass(frozen=True)
class ModelSpec:
    name: str
    family: str
    file: Path | None
    command: tuple[str, ...] | None
    params: dict[str, Any]
    memory: Memory | None
    measure: tuple[MetricName, ...]
    search: str
    step: int
    limit: int
    timeout: float
    duration: float
    require: int | None
    size: int | None  # for leaks and step time, where the matrix fixes it
    steps: int | None = None  # of a trial, where the matrix fixes them
    compared_with: str | None = None  # the model that has the first value of `compare`
    is_script: bool = False  # its file has no `build`
    args: tuple[str, ...] = ()
    batch_name: str | None = None
    finds_batch: bool = False  # its size is to be found in the script, and is not among its `args`

    @property
    def group(self) -> str:
        """Cells are compared only with others of the same group."""
        return self.compared_with or self.name

    @property
    def is_shipped(self) -> bool:
        return self.file is not None and self.file.resolve().parent == paths.MODELS

    @property
    def needs_search(self) -> bool:
        lacks_size = self.size is None and self.measure != ("need",)
        return "max" in self.measure or lacks_size or self.require is not None


@dataclass(frozen=True)
class CellSpec:
    environment: EnvironmentSpec
    model: ModelSpec

    @property
    def id(self) -> str:
        return cell_id(self.model.name, self.environment.name)


def cell_id(model: str, environment: str) -> str:
    return f"{model}@{environment}"


@dataclass(frozen=True)
class Matrix:
    path: Path
    folder: Path
    device: DeviceChoice
    meter: MeterName | None
    threads: int
    baseline: str
    resolution: float | int
    threshold: float
    environments: dict[str, EnvironmentSpec]
    models: dict[str, ModelSpec]
    cells: tuple[CellSpec, ...]
    batch_places: dict[str, str] = field(default_factory=dict)  # of each script, by its `use`

    def select(self, environments: Iterable[str], models: Iterable[str]) -> list[CellSpec]:
        chosen_environments = choose("environment", environments, self.environments.values())
        chosen_models = choose("model", models, self.models.values())
        return [
            cell
            for cell in self.cells
            if cell.environment.name in chosen_environments and cell.model.name in chosen_models
        ]

    def share(self, cells: Iterable[CellSpec], shard: Shard) -> list[CellSpec]:
        """Whole groups are dealt out in turn, so that compared cells share a machine."""
        groups = list(dict.fromkeys(cell.model.group for cell in self.cells))
        mine = set(groups[shard[0] - 1 :: shard[1]])
        return [cell for cell in cells if cell.model.group in mine]

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The ids of the cells to compare, before and after."""
        ids = {cell.id for cell in self.cells}
        for cell in self.cells:
            ways = (cell.model.name, self.baseline), (cell.model.group, cell.environment.name)
            for before in itertools.starmap(cell_id, ways):
                if before in ids and before != cell.id:
                    yield before, cell.id


def choose(
    kind: str, names: Iterable[str], among: Iterable[EnvironmentSpec | ModelSpec]
) -> dict[str, None]:
    """The full names that `names` select, in order. No names select everything."""
    specs = list(among)
    chosen: dict[str, None] = {}
    for name in names:
        found = [spec.name for spec in specs if name in (spec.name, spec.family)]
        if not found:
            known = [*(spec.family for spec in specs), *(spec.name for spec in specs)]
            raise UserError(f"no {kind} is named '{name}'. {suggest(name, known)}")
        chosen |= dict.fromkeys(found)
    return chosen or dict.fromkeys(spec.name for spec in specs)
