"""What a comparison comes to."""

from dataclasses import dataclass

from maxbatch.results.format import Verdict


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    change: float | None = None
    witness: int | None = None
    reason: str = ""
