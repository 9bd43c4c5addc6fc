"""Makes what a file declares installable on this machine, and notes each change."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from maxbatch.environments import pytorch
from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file import NAMES, Declared, is_among
from maxbatch.environments.locked import local_path
from maxbatch.environments.releases import Index, Release
from maxbatch.frameworks import FRAMEWORKS

# Where conda's packages were built, which `pip freeze` gives as their address.
_CONDA_BUILD = re.compile(
    r"/(conda-bld|feedstock_root|build_artifacts|croot|bld|ci(_?\w*)?|miniforge\w*)/|/work(/|$)"
)
_WHEEL = re.compile(r"/[\w.]+-(\d[\w.]*)-[^/]+\.whl")
_FRAMEWORKS = {name for each in FRAMEWORKS.values() for name in each.distributions}


def _parse(line: str) -> Requirement | None:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:  # an option or a path, or a mistake that uv will word
        return None
    requirement.name = canonicalize_name(requirement.name)
    return None if re.search(r"\.(whl|zip|tar\.gz)$", line) and not requirement.url else requirement


def _is_pin(requirement: Requirement) -> bool:
    """Any upper bound on a framework says as much of the project's age."""
    for each in requirement.specifier:
        is_narrow = each.operator == "~=" and each.version.count(".") > 1
        is_bound = each.operator in ("<", "<=", "~=") and requirement.name in _FRAMEWORKS
        if each.operator in ("==", "===") or is_narrow or is_bound:
            return True
    return False


def _without_address(declared: Declared, requirement: Requirement, folder: Path) -> None:
    """Any other path that is not here stays an error, since its name may be a stranger's."""
    address, name = (requirement.url or "").replace("%5C", "/"), requirement.name
    path = local_path(address, folder)
    if not path or path.exists() or not _CONDA_BUILD.search(address):
        return
    declared.is_conda, requirement.url = True, None
    if version := _WHEEL.search(address):
        requirement.specifier = SpecifierSet(f"=={version[1]}")
    if is_among("bear_on_memory", name) and not version:
        raise UnavailableError(
            f"Its file has conda's {name} with no version. Write the file with 'pip list "
            "--format=freeze' or 'conda list', or give that version in the matrix."
        )
    if is_among("bear_on_memory", name) and "keras" not in name:
        declared.note("PyPI's build stands in for conda's, and its memory may differ", name)
    elif not is_among("installers", name):
        declared.note("Taken from the index, since their conda builds are not here", name)


def _for_linux(declared: Declared, requirement: Requirement, present: Collection[str]) -> bool:
    """Returns whether to keep it. It may be changed."""
    name, is_windows_build = requirement.name, requirement.name == "tensorflow-intel"
    other = "tensorflow" if is_windows_build else NAMES["linux"].get(name)
    if other and not requirement.marker and not {*present} & {*FRAMEWORKS[other].distributions}:
        declared.note("Taken under their names for Linux", f"{name} as {other}")
        requirement.name = other
    elif (other or is_among("other_systems", name)) and not requirement.marker:
        declared.note("Left out, since they are for Windows or a Mac", name)
        return False
    elif is_among("installers", name) and (declared.is_conda or name == "pkg-resources"):
        declared.note("Left out, since they belong to an installer", name)
        return False
    return True


def _to_the_index(declared: Declared, requirement: Requirement, release: Release) -> bool:
    """The same, for one that the index lacks. A hand-written mistake is left for uv to word."""
    name = requirement.name
    is_free = declared.is_conda and not is_among("bear_on_memory", name)
    if release.version and not release.is_for_linux and not is_among("bear_on_memory", name):
        declared.note("Left out, since they are for Windows or a Mac", name)
        return False
    if is_free and not release.is_listed:
        declared.note("Left out, since the index does not have them", name)
        return False
    if is_free and not release.version:
        declared.note("Left unpinned, since the index lacks their versions", str(requirement))
        requirement.specifier = SpecifierSet()
    return True


def adapt(declared: Declared, folder: Path, replaced: Collection[str]) -> Mapping[str, Release]:
    """Changes its lines, and gives the release of each pin. The matrix pins those `replaced`."""
    rows = [(line, _parse(line)) for line in dict.fromkeys(declared.lines)]
    for name in (
        {each.name for _, each in rows if each} & {*replaced} if not declared.for_uv else ()
    ):
        declared.note("Taken as the matrix or the command line has them, and not the file", name)
        rows = [(line, each) for line, each in rows if not each or each.name != name]
    for _, each in rows:
        if each and each.url:
            _without_address(declared, each, folder)
    present = {each.name for _, each in rows if each} | {*replaced}
    rows = [(line, each) for line, each in rows if not each or _for_linux(declared, each, present)]
    index = Index(folder, tuple(line for line, each in rows if not each and line.startswith("-")))
    held = [
        each for each in map(_parse, declared.constraints) if each and each.name not in replaced
    ]
    pages = []
    for each in (*(each for _, each in rows if each), *held):
        typed = str(each.specifier)
        pages += pytorch.find_local_version(index, each)
        if str(each.specifier) != typed:
            declared.note("Taken without their build tags, which no index has", each.name + typed)
    index = Index(folder, (*index.options, *pages))
    asked = [each for _, each in rows if each and not each.url and not each.marker]
    asked = [each for each in asked if declared.is_conda or _is_pin(each)]
    pins = [each for each in held if each.name in present and _is_pin(each) and not each.marker]
    found = dict(zip(map(id, asked + pins), index.newest_of(asked + pins), strict=True))
    rows = [
        (x, r)
        for x, r in rows
        if id(r) not in found or (r and _to_the_index(declared, r, found[id(r)]))
    ]
    if not declared.for_uv:
        lines = [line if not each or each.url else str(each) for line, each in rows]
        declared.lines, declared.constraints = [*lines, *pages], list(map(str, held))
    kept = [*(each for _, each in rows if each and id(each) in found), *pins]
    return {
        each.name: found[id(each)] for each in kept if _is_pin(each) and found[id(each)].version
    }
