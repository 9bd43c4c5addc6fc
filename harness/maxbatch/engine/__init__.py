"""Runs the trials that metrics ask for, and keeps them in a private journal."""

from typing import Protocol


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def update(self, task: str, state: str) -> None: ...

    def time_left(self, seconds: float) -> None: ...

    def finish(self, task: str, state: str) -> None:
        """With no state, there is nothing new to say of it."""
