"""From an `environments:` entry to its environments."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from maxbatch.errors import suggest
from maxbatch.frameworks import framework_named
from maxbatch.matrix import values
from maxbatch.matrix.document import Document, Where
from maxbatch.matrix.expand import Axes, existing_path, expand
from maxbatch.matrix.schema import Axis, EnvironmentEntry
from maxbatch.matrix.specs import EnvironmentSpec, Pin

# maxbatch sets these to hold a trial to its device and budget.
RESERVED_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "device",
    "TF_CPU_ALLOCATOR_USE_BFC": "meter",
    "TF_CPU_BFC_MEM_LIMIT_IN_MB": "memory",
    "TF_NUM_INTEROP_THREADS": "threads",
    "TF_NUM_INTRAOP_THREADS": "threads",
    "XLA_CLIENT_MEM_FRACTION": "memory",
    "XLA_PYTHON_CLIENT_MEM_FRACTION": "memory",
}
SWITCHES = ("xla", "autotune", "workspace", "allocator", "precision")
_HOMES = ("cuda_home", "cudnn_home")


def environment_axes(entry: EnvironmentEntry) -> Axes:
    axes: dict[tuple[str, ...], Axis] = {}
    for key, value in entry:
        if isinstance(value, dict):
            axes |= {(key, name): axis for name, axis in value.items()}
        elif value is not None:
            axes[key,] = value
    return axes


def expand_environment(
    document: Document,
    folder: Path,
    family: str,
    entry: EnvironmentEntry,
    as_of: str | None,
) -> Iterator[EnvironmentSpec]:
    where: Where = ("environments", family)
    _check_keys(document, where, entry)
    for name, chosen in expand(family, environment_axes(entry)):
        plain = {key[0]: value for key, value in chosen.items() if len(key) == 1}
        files = {
            key: _file(document, (*where, key), folder, plain[key])
            for key in ("requirements", "project", "interpreter", *_HOMES)
            if key in plain
        }
        yield EnvironmentSpec(
            name=name,
            family=family,
            pins=_pins(document, where, folder, chosen),
            python=plain.get("python"),
            backend=plain.get("backend"),
            cuda=plain.get("cuda"),
            cudnn=plain.get("cudnn"),
            cuda_home=files.get("cuda_home"),
            cudnn_home=files.get("cudnn_home"),
            switches=_switches(document, where, plain),
            as_of=plain.get("as_of", as_of),
            requirements=files.get("requirements"),
            project=files.get("project"),
            interpreter=files.get("interpreter"),
            variables={key[1]: value for key, value in chosen.items() if key[0] == "env"},
        )


def _check_keys(document: Document, where: Where, entry: EnvironmentEntry) -> None:
    given = [key for key, value in entry if value]
    for owner, allowed in (("interpreter", ()), ("project", ("python",))):
        for key in given if owner in given else ():
            if key not in {owner, *allowed, "env", "backend", *_HOMES, *SWITCHES}:
                message = f"'{owner}' already fixes the packages, so '{key}' cannot apply."
                document.fail((*where, key), f"{message} Remove one of them.")
    for name in entry.env.keys() & RESERVED_VARIABLES.keys():
        message = f"maxbatch sets {name} itself. Use '{RESERVED_VARIABLES[name]}' instead."
        document.fail((*where, "env", name), message)


def _switches(document: Document, where: Where, plain: dict[str, Any]) -> dict[str, str]:
    switches = {key: plain[key] for key in SWITCHES if plain.get(key, "auto") != "auto"}
    backend = plain.get("backend")
    for key in framework_named(backend).refused_switches:
        if key in switches:
            document.fail((*where, key), f"'{key}' cannot be set on {backend}. Remove it.")
    return switches


def _file(document: Document, where: Where, folder: Path, typed: str) -> Path:
    path = existing_path(document, where, folder, typed)
    if where[-1] == "interpreter" and not (path.is_file() and os.access(path, os.X_OK)):
        document.fail(where, f"'{typed}' is not a program. Name a Python, as in .venv/bin/python.")
    if where[-1] == "requirements" and not path.is_file():
        document.fail(where, f"'{typed}' is not a file. For a folder, use 'project'.")
    if where[-1] in _HOMES and not path.is_dir():
        document.fail(where, f"'{typed}' is not a folder. Name one such as /usr/local/cuda-9.0.")
    if where[-1] == "project" and not (path / "uv.lock").is_file():
        document.fail(where, f"'{typed}' has no uv.lock. Run 'uv lock' there.")
    return path


def _pins(
    document: Document, where: Where, folder: Path, chosen: dict[tuple[str, ...], Any]
) -> tuple[Pin, ...]:
    pins: dict[str, Pin] = {}
    for key, typed in chosen.items():
        if key[0] in ("tensorflow", "keras", "packages"):
            pin = _pin(document, (*where, *key), folder, Requirement(key[-1]), typed.strip())
            if pins.setdefault(pin.name, pin) is not pin:
                document.fail((*where, *key), f"'{pin.name}' is given twice. Remove one.")
    return tuple(pins.values())


def _pin(document: Document, where: Where, folder: Path, package: Requirement, typed: str) -> Pin:
    name, extras = canonicalize_name(package.name), tuple(sorted(package.extras))
    if not typed:
        return Pin(name, requirement=str(package))
    if package.specifier or package.url:
        document.fail(where, f"'{package}' is given two versions. Remove one.")
    if typed.lower() in values.MOVING_VERSIONS:
        if typed.lower() == "nightly" and name not in ("tensorflow", "keras"):
            document.fail(where, "only tensorflow and keras have a 'nightly'. Give a version.")
        return Pin(name, extras, version=typed.lower())
    if values.is_version(version := typed.removeprefix("==")):
        return Pin(name, extras, version=version.lstrip("vV"))
    if "://" in typed:
        return Pin(name, extras, source=typed)
    if "/" in typed or (folder / typed[:255]).exists() or typed.endswith(".whl"):
        return Pin(name, extras, source=existing_path(document, where, folder, typed))
    hint = suggest(typed, values.MOVING_VERSIONS)
    hint = (
        hint if hint.startswith("Did") else "Write one as in 2.15.1, and several as [2.15, 2.16]."
    )
    document.fail(where, f"'{typed}' is not a version, a path or a URL. {hint}")
