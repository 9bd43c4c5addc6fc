"""From two environments to the package, release, nightly and commit that made the difference."""

from dataclasses import dataclass

from maxbatch.results.format import MetricName


@dataclass(frozen=True)
class Question:
    """The options of `maxbatch bisect`."""

    model: str
    old: str  # --from
    new: str  # --to
    metric: MetricName
    environment: str | None = None
    package: str | None = None
    pre: bool = False
    nightlies: bool = False
    git: str | None = None
