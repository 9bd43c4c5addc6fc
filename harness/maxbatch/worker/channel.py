"""The pipe on which the worker answers."""

import json
import os

from .protocol import Event


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._file = os.fdopen(descriptor, "w", encoding="ascii")
        self._pid = os.getpid()

    def address(self) -> str:
        """A path by which another process can write to the same pipe."""
        return f"/proc/{self._pid}/fd/{self._file.fileno()}"

    def send(self, event: Event) -> None:
        if os.getpid() != self._pid:  # a process that the model forked does not answer for it
            return
        self._file.write(json.dumps([type(event).__name__, event]) + "\n")
        self._file.flush()
