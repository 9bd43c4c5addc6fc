"""A run's private record: lines that are only ever added, and each trial's whole log."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from maxbatch.results.format import Environment, Record
from maxbatch.results.store import JOURNAL
from maxbatch.trial.runner import TrialResult


class Origin(Record):
    """How the matrix was named on the command line, and from where."""

    folder: Path
    matrix: str | None
    options: dict[str, Any]


class RunStarted(Record):
    kind: Literal["start"] = "start"
    id: str
    started: datetime  # the "today" of its environments, however often it is resumed
    matrix_id: str
    shard: tuple[int, int] | None
    task: str
    origin: Origin | None = None


class EnvironmentBuilt(Record):
    kind: Literal["environment"] = "environment"
    record: Environment


class TrialEnded(Record):
    kind: Literal["trial"] = "trial"
    key: str
    measurement_id: str
    result: TrialResult | None = None  # none for one that was cut short
    size: int
    is_lasting: bool = True  # as opposed to a failure whose cause may pass
    log_file: str = ""


class ScriptRan(Record):
    kind: Literal["script"] = "script"
    key: str
    printed: str


class RunEnded(Record):
    kind: Literal["end"] = "end"
    finished: bool
    is_night: bool


Entry = RunStarted | EnvironmentBuilt | TrialEnded | ScriptRan | RunEnded
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


def read_journal(folder: Path) -> Iterator[Entry]:
    """A line that a kill or a full disk tore is passed over."""
    with contextlib.suppress(FileNotFoundError), (folder / JOURNAL).open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValidationError):
                yield _ENTRY.validate_json(line)


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = folder / JOURNAL
        self.earlier = list(read_journal(folder))

    def add(self, entry: Entry) -> None:
        """The line break comes first, so that it also ends a torn line."""
        try:
            with self._file.open("ab") as file:
                file.write(b"\n" + entry.model_dump_json().encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._file)) from None

    def keep_log(self, name: str, log: str) -> str:
        if not log:
            return ""
        plain = re.sub(r"[^\w.@=-]+", "_", name, flags=re.ASCII)[-150:]
        file = self._file.parent / "logs" / f"{plain}-{secrets.token_hex(3)}.log"
        file.parent.mkdir(exist_ok=True)
        file.write_text(log, encoding="utf-8")
        return file.name
