"""Which of two environments' differences may carry a change, and which are the likeliest."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from maxbatch.frameworks import FRAMEWORKS, family, leader_of
from maxbatch.matrix.values import is_version
from maxbatch.profile.growth import LAYERS_OUTPUTS
from maxbatch.results.format import Cell, Change, Comparison


def unit_name(change: Change) -> str:
    """A unit holds differences that only make sense together, such as the wheels of one CUDA."""
    if change.kind == "cuda" or change.name.startswith("nvidia-"):
        return "cuDNN" if "cudnn" in change.name else "CUDA"
    return f"${change.name}" if change.kind == "variable" else leader_of(change.name)


def units_of(changes: Iterable[Change]) -> list[str]:
    return list(dict.fromkeys(map(unit_name, changes)))


def listed(units: Sequence[str]) -> str:
    return ", ".join(units) if len(units) <= 4 else f"{units[0]} and {len(units) - 1} more"


def is_used(change: Change, imported: Collection[str]) -> bool:
    """CUDA is loaded and not imported. With nothing `imported` known, all may be in use."""
    is_module = change.kind == "package" and not change.name.startswith("nvidia-")
    return not (is_module and imported) or change.name in imported


def suspects(
    changes: list[Change], imported: Collection[str], chosen: Collection[str] = ()
) -> list[Change]:
    """Of a step in which the `chosen` units moved. A dependency that only came or went is none."""

    def is_suspect(change: Change) -> bool:
        has_moved = change.kind != "package" or (change.before and change.after)
        return unit_name(change) in chosen or bool(has_moved and is_used(change, imported))

    found = list(filter(is_suspect, changes))
    companions = [each for each in found if leader_of(each.name) != family(each.name)[0]]
    leaders = units_of(each for each in found if each not in companions)
    return [c for c in found if c not in companions or unit_name(c) not in leaders] or changes


def between_releases(changes: Iterable[Change]) -> list[Change]:
    """The packages that went from one release to another, each of them alone in its unit."""
    packages = [each for each in changes if each.kind == "package"]
    units = list(map(unit_name, packages))
    return [
        each
        for each, unit in zip(packages, units, strict=True)
        if units.count(unit) == 1 and is_version(each.before or "") and is_version(each.after or "")
    ]


def pointed_to(comparison: Comparison, cell: Cell, modules: Mapping[str, list[str]]) -> list[str]:
    """The package whose layers grew most. It is the model's class that holds layers' outputs."""
    profiles = (trial.profile for trial in cell.trials if trial.profile)
    homes = {kind: module for each in profiles for kind, module in each.recorded.modules.items()}
    kinds = ["model" if each.name == LAYERS_OUTPUTS else each.kind for each in comparison.growth]
    home = homes.get(kinds[0]) if kinds else None
    return [family(name)[0] for name, tops in modules.items() if home in tops]


def likely_first(
    changes: list[Change], imported: Collection[str], pointed: Collection[str]
) -> list[list[str]]:
    """The units in pieces: what growth points to, the framework and Keras, the rest in use."""
    used = units_of(change for change in changes if is_used(change, imported))
    first = [unit for unit in used if unit in pointed]
    second = [unit for unit in used if unit in ("keras", *FRAMEWORKS) and unit not in first]
    rest = [unit for unit in used if unit not in first + second]
    return list(filter(None, [first, second, rest]))
