"""Whether the newest nightly build still has a regression."""

from collections.abc import Mapping, Sequence

from packaging.version import Version

from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.suspects import between_releases
from maxbatch.culprit.versions import NIGHTLIES
from maxbatch.environments.commands import UnavailableError
from maxbatch.frameworks import FRAMEWORKS, family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Change, Nightly, Verdict

# A night's build may be broken, or have no wheel for this Python.
MOST_BUILDS = 3


def try_nightly(
    comparer: EnvironmentComparer,
    candidates: Candidates,
    loss: ComparedPair,
    blamed: Sequence[Change],
) -> Nightly | None:
    """That of the culprit, or with none known that of the framework. None if it is no package."""
    base = candidates.base(loss.after)
    have = {family(name)[0]: version for name, version in base.record.packages.items()}
    names = [each.name for each in between_releases(blamed)] if blamed else [base.record.framework]
    if not (name := _leader([family(name)[0] for name in names if name], have)):
        return None
    package = NIGHTLIES[name][0] if name in NIGHTLIES else name
    now, listed = Version(have[name]), base.releases(package)
    released = base.releases(next(x for x in family(name) if x in base.record.packages)).get(now)

    def is_newer(build: Version) -> bool:
        """After a release, the main line may go on bearing its number."""
        made = listed[build]
        return build >= now or bool(made and released and made > released)

    builds = [x for x in listed if x.is_devrelease and (name in NIGHTLIES or is_newer(x))]
    if not builds:
        return Nightly(reason=f"The index lists no nightly build of {name} since {now}.")
    followers = base.built_with_framework if name in FRAMEWORKS else []
    errors = []
    for version in sorted(builds, reverse=True)[:MOST_BUILDS]:
        comparer.say(f"Trying the nightly {package} {version}")
        try:
            spec = candidates.release(loss.after, package, str(version), followers=followers)
            found = _judge(comparer, loss, spec, package)
        except UnavailableError as error:
            errors.append(error)
            continue
        if not is_newer(version):  # the fault may have come after it
            found.has_fault = found.has_fault or None
            found.reason = f"The index lists none that is newer than {name} {now}."
        return found
    raise errors[0]


def _leader(names: list[str], have: Mapping[str, str]) -> str | None:
    """A framework's nightly brings Keras's, and a TensorFlow that has Keras 2 takes no other."""
    if "keras" in names and "tensorflow" in have and Version(have.get("keras", "3")).major < 3:
        return "tensorflow"
    ranked = sorted(have.keys() & names, key=lambda x: (x not in FRAMEWORKS, names.index(x)))
    return next(iter(ranked), None)


def _judge(
    comparer: EnvironmentComparer, loss: ComparedPair, spec: EnvironmentSpec, package: str
) -> Nightly:
    """It is compared in full with the good end, since upstream is told the answer."""
    (record,) = comparer.install(spec)
    pair, cell = comparer.compare(loss.before, spec, like=loss), comparer.cell(spec)
    if pair.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE):
        raise UnavailableError(cell.reason or pair.comparison.reason)
    imported = comparer.engine.places[cell.id].measurement.imported
    if imported and package not in imported:
        raise UnavailableError(f"The model did not import {package}.")
    builds = {k: v for k, v in record.packages.items() if k == package or "nightly" in k}
    return Nightly(packages=builds, has_fault=pair.verdict is Verdict.REGRESSION, cell=cell.id)
