"""Calls uv."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.indexes import index_variables

# Settings that would choose packages, or a place for them, behind the matrix's back.
_IGNORED = re.compile(
    r"UV_(CONSTRAINT|BUILD_CONSTRAINT|OVERRIDE|EXCLUDE|EXCLUDE_NEWER|RESOLUTION|PRERELEASE|PYTHON"
    r"|SYSTEM_PYTHON|COMPILE_BYTECODE|VENV_SEED|REQUIRE_HASHES|PROJECT_ENVIRONMENT)"
    r"|VIRTUAL_ENV|CONDA_PREFIX|PYTHON(PATH|HOME)"
)
_UNDATED = re.compile(r"^warning: `([^`]+?)-\d[^`]*` is missing an upload date.*\n?", re.M)
_FILTERED = re.compile(r"`([^`]+)` was filtered by `exclude-newer`")
# The index dates these later than releases that need them, and nothing measured depends on them.
_BUILD_TOOLS = ("setuptools", "wheel")


def uv(
    *arguments: str | Path,
    folder: Path | None = None,
    given: str = "",
    lock_fds: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    from uv import find_uv_bin  # a machine with only `interpreter` environments needs no uv

    inherited = {name: value for name, value in os.environ.items() if not _IGNORED.fullmatch(name)}
    return run(
        [find_uv_bin(), "--color=never", "--no-python-downloads", *arguments],
        variables={**inherited, "UV_NO_WRAP": "1", **(variables or {})},
        folder=folder,
        given=given,
        lock_fds=lock_fds,
    )


def uv_pip(
    *arguments: str | Path, folder: Path, requirements: Sequence[str], lock_fds: Sequence[int] = ()
) -> str:
    """`uv pip`, with the user's index settings and `requirements` on standard input."""
    variables = index_variables(folder)
    flags = ["--no-index"] if variables.pop("UV_NO_INDEX", None) else []
    given = "\n".join(requirements) + "\n"
    return uv(
        "pip",
        *arguments,
        *flags,
        folder=folder,
        given=given,
        lock_fds=lock_fds,
        variables=variables,
    )


def compile_as_of(
    cutoff: datetime | None,
    *arguments: str | Path,
    folder: Path,
    requirements: Sequence[str],
    undated: Iterable[str] = (),
) -> str:
    """Resolve with nothing newer than `cutoff`, but for packages that only undated indexes have."""
    exempt = set(undated)
    while True:
        dates = [f"--exclude-newer={cutoff.isoformat() if cutoff else 'false'}"]
        dates += [f"--exclude-newer-package={name}=false" for name in sorted(exempt)]
        try:
            return uv_pip(
                "compile",
                "-",
                "--no-header",
                *dates,
                *arguments,
                folder=folder,
                requirements=requirements,
            )
        except UnavailableError as error:
            dateless = set(map(canonicalize_name, _UNDATED.findall(str(error))))
            reason = _UNDATED.sub("", str(error))
            blamed = set(_FILTERED.findall(reason)) or set(re.findall(r"[\w.-]*\w", reason))
            more = ({*dateless, *_BUILD_TOOLS} & blamed) - exempt
            if not more or not cutoff:
                raise UnavailableError(reason) from None
            exempt |= more
