"""What makes one trial of a cell differ from the next."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from maxbatch.results.format import Purpose
from maxbatch.trial.turns import TurnPipes


@dataclass(frozen=True)
class Attempt:
    size: int
    purpose: Purpose = "search"
    seed: int = 0  # orders Python's sets, which can move a graph's buffers and with them the edge
    baton: TurnPipes | None = None
    hasty: bool = False  # on a GPU: give up at once where the pool would wait 10 s for memory
    on_idle: Callable[[float], None] | None = None  # on a CPU: told how long it has been idle
    unwanted: threading.Event | None = None  # once set, the trial ends with no outcome
