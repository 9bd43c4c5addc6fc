"""Calls uv."""

import os
import re
import tempfile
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
_TASKS: dict[object, str] = {
    "compile": "resolve its packages",
    "find": "find a Python for it",
    "install": "install its packages",
    "sync": "install the project's locked packages",
    "tree": "list its packages",
    "venv": "make its virtual environment",
}


def uv(
    *arguments: str | Path,
    folder: Path | None = None,
    requirements: Sequence[str] = (),
    lock_fds: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """`requirements` go to standard input. `uv pip` in a `folder` gets pip's indexes too."""
    from uv import find_uv_bin  # a machine with only `interpreter` environments needs no uv

    inherited = {name: value for name, value in os.environ.items() if not _IGNORED.fullmatch(name)}
    indexes = index_variables(folder) if folder and arguments[0] == "pip" else {}
    flags = ["--no-index"] if indexes.pop("UV_NO_INDEX", None) else []
    return run(
        [find_uv_bin(), "--color=never", "--no-python-downloads", *arguments, *flags],
        variables={**inherited, "UV_NO_WRAP": "1", **indexes, **(variables or {})},
        folder=folder,
        given="\n".join(requirements) + "\n",
        lock_fds=lock_fds,
        failure=f"uv could not {next(_TASKS[word] for word in arguments if word in _TASKS)}.",
    )


def compile_as_of(
    cutoff: datetime | None,
    *arguments: str | Path,
    folder: Path,
    requirements: Sequence[str],
    undated: Iterable[str] = (),
    excluded: Sequence[str] = (),
    constraints: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> tuple[str, ...]:
    """Resolve with nothing newer than `cutoff`, but for packages that only undated indexes have."""
    exempt, newest = set(undated), cutoff.isoformat() if cutoff else "false"
    while True:
        flags: list[str | Path] = [f"--exclude-newer={newest}"]
        flags += [f"--exclude-newer-package={name}=false" for name in sorted(exempt)]
        try:
            with tempfile.TemporaryDirectory() as lists:
                given = {"excludes": excluded, "constraints": constraints, "overrides": overrides}
                for name, lines in (each for each in given.items() if each[1]):
                    Path(lists, f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
                    flags.append(f"--{name}={lists}/{name}.txt")
                flags += ["--no-header", "--no-annotate", *arguments]
                answer = uv("pip", "compile", "-", *flags, folder=folder, requirements=requirements)
            return tuple(line for line in answer.splitlines() if line and not line.startswith("#"))
        except UnavailableError as error:
            dateless = set(map(canonicalize_name, _UNDATED.findall(error.detail)))
            reason = _UNDATED.sub("", error.detail)
            blamed = set(_FILTERED.findall(reason)) or set(re.findall(r"[\w.-]*\w", reason))
            more = ({*dateless, *_BUILD_TOOLS} & blamed) - exempt
            if not more or not cutoff:
                raise UnavailableError(error.summary, reason) from None
            exempt |= more
