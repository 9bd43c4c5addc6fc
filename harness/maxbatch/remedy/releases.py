"""Which other releases are worth a trial: the culprit's newest, and an earlier one."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from packaging.version import Version

from maxbatch.culprit.base import BaseEnvironment
from maxbatch.culprit.candidates import Candidates
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer, Make
from maxbatch.culprit.search import Search
from maxbatch.culprit.suspects import between_releases, unit_name
from maxbatch.environments.commands import UnavailableError
from maxbatch.frameworks import FRAMEWORKS, family
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Change


def other_releases(
    comparer: EnvironmentComparer,
    candidates: Candidates,
    start: EnvironmentSpec,
    loss: ComparedPair | None,
    blamed: Sequence[Change],
) -> Iterator[tuple[str, Make]]:
    """The culprit is what a bisection `blamed`, or else what carries the `loss` from the baseline.

    With neither, only Keras is tried, back to the release before. A framework is a large download.
    """
    base = candidates.base(start)
    installed = {family(name)[0]: name for name in base.record.packages}
    others: dict[str, Make] = {}
    if known := [each for each in between_releases(blamed) if each.name in installed]:
        # What has to follow goes back to the baseline's, and not to a pre-release of that day.
        then = candidates.base(loss.before).lines if loss else ()
        for each in known:
            name = installed[each.name]
            how = {"followers": _along(base, name), "second_choice": then}
            others[name] = partial(base.with_release, name, str(each.before), **how)
    elif loss:
        timelines = list(comparer.run.timelines)
        units, _ = Search(comparer, candidates).carrying_units(loss)
        comparer.run.timelines = timelines
        for each in (c for c in between_releases(loss.differences) if unit_name(c) in units):
            others[each.name] = partial(candidates.mixture, start, loss.before, [unit_name(each)])
    elif "keras" in comparer.imported():
        others["keras"] = partial(_newest, base, "keras", "<")
    for name, make in others.items():
        if _has_later(base, name):
            yield name, partial(_newest, base, name, ">")
        yield name, make


def _along(base: BaseEnvironment, name: str) -> list[str]:
    return base.built_with_framework if family(name)[0] in FRAMEWORKS else []


def _has_later(base: BaseEnvironment, name: str) -> bool:
    with contextlib.suppress(UnavailableError):  # resolving it will then say what is wrong
        now = Version(base.record.packages[name])
        return any(each > now and not each.is_prerelease for each in base.releases(name))
    return True


def _newest(base: BaseEnvironment, name: str, side: Literal["<", ">"]) -> EnvironmentSpec:
    """Of those on that side of the installed one that can be had."""
    now = Version(base.record.packages[name]).public
    return base.with_line(name, f"{name}{side}{now}", followers=_along(base, name))
