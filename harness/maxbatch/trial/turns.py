"""The pipes by which two timed workers take turns. worker/baton.py is their side."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class TurnPipes:
    take: int
    give: int
    first: bool

    def drop(self) -> None:
        """Once this side's worker has ended, this frees the other."""
        os.close(self.take)
        os.close(self.give)


def baton_pair() -> tuple[TurnPipes, TurnPipes]:
    (take_a, give_b), (take_b, give_a) = os.pipe(), os.pipe()
    return TurnPipes(take_a, give_a, first=True), TurnPipes(take_b, give_b, first=False)
