"""All that an environment asks for, from the matrix and its file, and the Python that suits it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement

from maxbatch.environments import tensorflow
from maxbatch.environments.dependency_file import Declared
from maxbatch.environments.dependency_file.adapt import adapt
from maxbatch.environments.dependency_file.formats import read_declared
from maxbatch.environments.pythons import OWN_VERSION, allowed_pythons, wanted_python, years_apart
from maxbatch.environments.releases import PYTHONS, Index, Release
from maxbatch.frameworks import FRAMEWORKS, family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import DeviceKind


@dataclass(frozen=True)
class Wanted:
    spec: EnvironmentSpec  # with its Python, and any CUDA that its file names
    file: Declared = field(default_factory=Declared)
    pinned_at: datetime | None = None  # when the file's newest pin came out


def find_wanted(spec: EnvironmentSpec, folder: Path, device: DeviceKind) -> Wanted:
    """Raises UnavailableError."""
    file = read_declared(spec.requirements) if spec.requirements else Declared()
    replaced = {name for pin in spec.pins if not pin.requirement for name in family(pin.name)}
    releases = dict(adapt(file, folder, replaced)) if spec.requirements else {}
    date = max((each.date for each in releases.values() if each.date), default=None)
    # TensorFlow's Pythons are in a table. The others' are read from their wheels.
    pins = [p for p in spec.pins if p.name in FRAMEWORKS and p.name != "tensorflow" and p.version]
    if pins and not spec.python:
        names = {"jax": "jaxlib"}
        asked = [Requirement(names.get(p.name, p.name) + p.specifier) for p in pins]
        releases |= zip((p.name for p in pins), Index(folder).newest_of(asked), strict=True)
    has_tensorflow = spec.pin("tensorflow") or tensorflow.installed(releases)
    for key, version in file.cuda.items():
        if (
            device == "gpu"
            and has_tensorflow
            and not getattr(spec, key)
            and not getattr(spec, f"{key}_home")
        ):
            spec = replace(spec, **{key: version})  # type: ignore[arg-type]
        else:
            file.note("Left out, since they play no part here", f"{key} {version}")
    return Wanted(
        replace(spec, python=spec.python or _python(spec, file, releases, date)), file, date
    )


def _python(
    spec: EnvironmentSpec, file: Declared, releases: Mapping[str, Release], date: datetime | None
) -> str:
    """Of those that the file allows: the one that most pins have wheels for, and then the usual."""
    if not releases:
        return str(wanted_python(spec))
    asked = [releases[name].version for name in tensorflow.installed(releases)]
    version = asked[0] if asked else tensorflow.asked_version(spec)
    usual = tensorflow.era(version)["python"] if version else None

    def merit(python: str) -> tuple[int, bool, bool, int]:
        suited = sum(python in each.pythons for each in releases.values())
        existed = not date or PYTHONS[python] <= date.year  # or the unpinned would have no wheels
        return suited, python == usual, existed, -years_apart(python, OWN_VERSION)

    return max(allowed_pythons(file.python), key=merit)
