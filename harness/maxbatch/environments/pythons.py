"""Finds an installed Python of a given version, or else fetches conda-forge's."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from maxbatch import paths
from maxbatch.environments import cache, conda, tensorflow
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.dependency_file.formats import read_declared
from maxbatch.environments.releases import PYTHONS
from maxbatch.environments.uv import uv
from maxbatch.matrix.specs import EnvironmentSpec

OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_DESCRIBE = (
    "import platform as p, sys;print(p.python_implementation(), p.python_version(), sys.executable)"
)


def wanted_python(spec: EnvironmentSpec) -> str | None:
    """The version to build it with, or None where an `interpreter` or a project decides.

    The index may yet show that a pin needs another: see wanted.py.
    """
    if spec.python or spec.interpreter or spec.project:
        return spec.python
    version = tensorflow.asked_version(spec)
    usual = tensorflow.era(version)["python"] if version else OWN_VERSION
    with contextlib.suppress(UnavailableError):  # its turn to be built will say so
        if spec.requirements and (asked := read_declared(spec.requirements).python):
            return min(allowed_pythons(asked), key=lambda each: years_apart(each, usual))
    return usual


def years_apart(one: str, other: str) -> int:
    return abs(int(one.split(".")[1]) - int(other.split(".")[1]))


def allowed_pythons(specifier: str) -> list[str]:
    """Poetry also has `||`."""
    try:
        parts = [SpecifierSet(each.strip()) for each in specifier.split("||")]
    except InvalidSpecifier:
        raise UnavailableError(
            "Its file asks for a Python that cannot be read. Give 'python'."
        ) from None
    patches = ((minor, f"{minor}.{patch}") for minor in PYTHONS for patch in range(30))
    if allowed := [minor for minor, full in patches if any(full in each for each in parts)]:
        return list(dict.fromkeys(allowed))
    raise UnavailableError(
        f"Its file asks for Python {specifier}, and 3.6 is the oldest. Give 'python'."
    )


def find_python(version: str) -> Path:
    for candidate in _installed(version):
        with contextlib.suppress(UnavailableError, ValueError):  # such as a shim for no Python
            described = run([candidate, "-ISc", _DESCRIBE], variables=os.environ)
            kind, found, path = described.strip().split(" ", 2)
            if kind == "CPython" and f"{found}.".startswith(f"{version}."):
                return Path(path).resolve()
    prefix, specs = paths.cache() / "pythons" / version, [f"python {version}.* *cp*"]
    cache.ensure_built(
        prefix, lambda _: cache.Manifest(packages=conda.install(specs, prefix, f"Python {version}"))
    )
    return (prefix / "bin" / "python").resolve()


def _installed(version: str) -> Iterator[Path]:
    minor = ".".join(version.split(".")[:2])
    yield Path(sys.base_prefix, "bin", f"python{minor}")
    yield from (Path(folder, f"python{minor}") for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    yield from sorted(pyenv.glob(f"versions/{minor}.*/bin/python"), reverse=True)
    with contextlib.suppress(UnavailableError):
        yield Path(uv("python", "find", "--managed-python", "--no-project", version).strip())
