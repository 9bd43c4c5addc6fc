"""Builds with a tag in their version, as in 2.13.0+cpu. PyTorch lists its own, off PyPI."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import uses_pypi
from maxbatch.environments.releases import Index

# These must all be of one build.
PACKAGES = "torch", "torchvision", "torchaudio"
# For a card or a driver that PyPI's build refuses, the newest first.
OLDER_CUDA = "cu128", "cu126", "cu118"
_TAGGED = re.compile(r"([\w.-]+)==([^+\s]+)\+([\w.]+)")


def exactly(line: str) -> str:
    """`torch==2.13.0` would take any build of that version, such as one for a CPU."""
    return re.sub(rf"^({'|'.join(PACKAGES)})==(?!=)", r"\1===", line)


def pages(lines: Iterable[str]) -> list[str]:
    """Each lists one package's files, so that nothing else comes from there."""
    tagged = [
        found for line in lines if (found := _TAGGED.fullmatch(line)) and found[1] in PACKAGES
    ]
    return [f"https://download.pytorch.org/whl/{each[3]}/{each[1]}/" for each in tagged]


def options_for(index: Index, line: str) -> list[str] | None:
    """The options with which a tagged build is found, or None where it is not to be had."""
    public = pages([line]) if uses_pypi(index.folder) else []
    for options in ([], *([f"--find-links {page}"] for page in public)):
        with contextlib.suppress(UnavailableError):
            if (
                Index(index.folder, (*index.options, *options))
                .newest_of([Requirement(line)])[0]
                .version
            ):
                return options
    return None


def find_local_version(index: Index, requirement: Requirement) -> list[str]:
    """Gives the options that it needs. Where none helps, it loses its tag."""
    if not (found := _TAGGED.fullmatch(f"{requirement.name}{requirement.specifier}")):
        return []
    if (options := options_for(index, found[0])) is None:
        requirement.specifier = SpecifierSet(f"=={found[2]}")
    return options or []


def installable(index: Index, lines: Sequence[str]) -> tuple[str, ...]:
    """The same for a whole lock."""
    found: list[str] = []
    index = Index(index.folder, (*index.options, *(line for line in lines if line[:2] == "--")))
    for line in lines:
        if _TAGGED.fullmatch(line):
            found += find_local_version(index, requirement := Requirement(line))
            line = str(requirement)  # noqa: PLW2901
        found.append(line)
    return tuple(dict.fromkeys(found))


def as_build(index: Index, versions: dict[str, str], tag: str) -> list[str]:
    """The lines that ask for these versions of PyTorch's packages as one build, if there is one."""
    if not tag:
        return [exactly(f"{name}=={versions[name]}") for name in PACKAGES if name in versions]
    lines = [f"{name}=={versions[name]}+{tag}" for name in PACKAGES if name in versions]
    found = []
    for line in lines:
        if (options := options_for(index, line)) is None:
            return []
        found += options
    return [*lines, *found]
