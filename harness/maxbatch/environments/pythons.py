"""Finds an installed Python of a given version, or else fetches conda-forge's."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from maxbatch import paths
from maxbatch.environments import cache, conda, tensorflow
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.environments.uv import uv
from maxbatch.matrix.specs import EnvironmentSpec

OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_DESCRIBE = (
    "import platform as p, sys;print(p.python_implementation(), p.python_version(), sys.executable)"
)


def wanted_python(spec: EnvironmentSpec) -> str | None:
    """None where the choice is not ours: an `interpreter`, or a project with its own wishes."""
    if spec.python or spec.interpreter or spec.project:
        return spec.python
    version = tensorflow.asked_version(spec)
    return tensorflow.era(version).python if version else OWN_VERSION


def find_python(version: str) -> Path:
    for candidate in _installed(version):
        with contextlib.suppress(UnavailableError, ValueError):  # such as a shim for no Python
            described = run([candidate, "-ISc", _DESCRIBE], variables=os.environ)
            kind, found, path = described.strip().split(" ", 2)
            if kind == "CPython" and f"{found}.".startswith(f"{version}."):
                return Path(path).resolve()
    return _from_conda_forge(version)


def _installed(version: str) -> Iterator[Path]:
    minor = ".".join(version.split(".")[:2])
    yield Path(sys.base_prefix, "bin", f"python{minor}")
    yield from (Path(folder, f"python{minor}") for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    yield from sorted(pyenv.glob(f"versions/{minor}.*/bin/python"), reverse=True)
    with contextlib.suppress(UnavailableError):
        yield Path(uv("python", "find", "--managed-python", "--no-project", version).strip())


def _from_conda_forge(version: str) -> Path:
    prefix = paths.cache() / "pythons" / version
    specs, what = [f"python {version}.* *cp*"], f"Python {version}"
    cache.ensure_built(
        prefix, lambda _: cache.Manifest(packages=conda.install(specs, prefix, what))
    )
    return (prefix / "bin" / "python").resolve()
