"""From an `environments:` entry to its environments."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from maxbatch.errors import UserError, suggest
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.frameworks.switches import why_no_effect
from maxbatch.matrix import values
from maxbatch.matrix.document import Place
from maxbatch.matrix.expand import expand
from maxbatch.matrix.refs import Checkout, find_checkout
from maxbatch.matrix.schema import EnvironmentEntry, MatrixFile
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
_FROM_THE_REF = ("requirements", "project")
_USUAL_FILES = (
    "requirements.txt",
    "Pipfile",
    "environment.yml",
    "environment.yaml",
    "pyproject.toml",
)


def expand_environment(top: Place, file: MatrixFile, family: str) -> Iterator[EnvironmentSpec]:
    place, entry = top.at("environments", family), file.environments[family]
    _check_keys(place, entry)
    passed = {name: os.environ[name] for name in file.pass_env if name in os.environ}
    for name, fields in expand(family, entry):
        checkout = _checkout(place.at("ref"), fields.pop("ref"))
        at_ref = replace(place, folder=checkout.place(place.folder)) if checkout else place
        for key in ("requirements", "project", "interpreter", *_HOMES):
            if (typed := fields[key]) is not None and checkout and key in _FROM_THE_REF:
                path = checkout.place(place.folder / Path(typed).expanduser())
                if not path.exists():
                    place.at(key).fail(
                        f"'{typed}' does not exist at {checkout.commit[:12]}, this ref."
                    )
                fields[key] = _path(place.at(key), key, typed, path)
            elif typed is not None:
                fields[key] = _path(place.at(key), key, typed, place.at(key).existing_path(typed))
        pins = _take_pins(at_ref, fields)
        switches = {key: v for key in SWITCHES if (v := fields.pop(key)) not in (None, "auto")}
        fields |= {"variables": passed | fields.pop("env"), "as_of": fields["as_of"] or file.as_of}
        spec = EnvironmentSpec(name, family, pins, switches=switches, checkout=checkout, **fields)
        _check_switches(place, spec, file.device)
        yield spec


def _checkout(place: Place, ref: str | None) -> Checkout | None:
    try:
        return find_checkout(place.folder, ref.strip()) if ref else None
    except UserError as error:
        place.fail(str(error))


def _check_keys(place: Place, entry: EnvironmentEntry) -> None:
    given = [key for key, value in entry if value]
    for owner, allowed in (("interpreter", ()), ("project", ("python",))):
        for key in given if owner in given else ():
            if key not in {owner, *allowed, "env", "backend", "ref", *_HOMES, *SWITCHES}:
                message = f"'{owner}' already fixes the packages, so '{key}' cannot apply."
                place.at(key).fail(f"{message} Remove one of them.")
    for name in entry.env.keys() & RESERVED_VARIABLES.keys():
        instead = RESERVED_VARIABLES[name]
        place.at("env", name).fail(f"maxbatch sets {name} itself. Use '{instead}' instead.")


def _check_switches(place: Place, spec: EnvironmentSpec, device: str) -> None:
    """As far as the matrix tells. The rest is checked once the packages are known."""
    is_bare = not (spec.pins or spec.user_managed or spec.backend)
    is_alone = all(pin.name in FRAMEWORKS for pin in spec.pins) and not (
        spec.user_managed or spec.backend
    )
    for key in spec.switches:
        framework, packages = "" if is_bare else spec.framework, () if is_alone else None
        if reason := why_no_effect(key, framework, packages, device):
            place.at(key).fail(reason)


def dependency_file_in(folder: Path) -> Path | None:
    return next((folder / name for name in _USUAL_FILES if (folder / name).is_file()), None)


def _path(place: Place, key: str, typed: str, path: Path) -> Path:
    if key == "requirements" and path.is_dir():
        path = dependency_file_in(path) or path
    if key == "interpreter" and not (path.is_file() and os.access(path, os.X_OK)):
        place.fail(f"'{typed}' is not a program. Name a Python, as in .venv/bin/python.")
    if key == "requirements" and not path.is_file():
        place.fail(f"'{typed}' has none of {', '.join(_USUAL_FILES)}. Name a file.")
    if key in _HOMES and not path.is_dir():
        place.fail(f"'{typed}' is not a folder. Name one such as /usr/local/cuda-9.0.")
    if key == "project" and not (path / "uv.lock").is_file():
        place.fail(f"'{typed}' has no uv.lock. Run 'uv lock' there, or use 'requirements'.")
    return path


def _take_pins(place: Place, fields: dict[str, Any]) -> tuple[Pin, ...]:
    given = [
        (place.at(key), key, fields.pop(key)) for key in ("tensorflow", "keras", "torch", "jax")
    ]
    given += [(place.at("packages", key), key, v) for key, v in fields.pop("packages").items()]
    pins: dict[str, Pin] = {}
    for own_place, package, typed in given:
        if typed is not None:
            pin = _pin(own_place, Requirement(package), typed.strip())
            if pins.setdefault(pin.name, pin) is not pin:
                own_place.fail(f"'{pin.name}' is given twice. Remove one.")
    return tuple(pins.values())


def _pin(place: Place, package: Requirement, typed: str) -> Pin:
    name, extras = canonicalize_name(package.name), tuple(sorted(package.extras))
    if not typed:
        return Pin(name, requirement=str(package))
    if package.specifier or package.url:
        place.fail(f"'{package}' is given two versions. Remove one.")
    if typed.lower() in values.MOVING_VERSIONS:
        if typed.lower() == "nightly" and name not in ("tensorflow", "keras"):
            place.fail("only tensorflow and keras have a 'nightly'. Give a version.")
        return Pin(name, extras, version=typed.lower())
    if values.is_version(version := typed.removeprefix("==")):
        return Pin(name, extras, version=version.lstrip("vV"))
    if "://" in typed:
        return Pin(name, extras, source=typed)
    if "/" in typed or (place.folder / typed[:255]).exists() or typed.endswith(".whl"):
        return Pin(name, extras, source=place.existing_path(typed))
    hint = suggest(typed, values.MOVING_VERSIONS)
    if not hint.startswith("Did"):
        hint = "Write one as in 2.15.1, and several as [2.15, 2.16]."
    place.fail(f"'{typed}' is not a version, a path or a URL. {hint}")
