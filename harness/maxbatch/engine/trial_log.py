"""The trials of each cell, by a key that covers all that could change their outcome.

A key is a digest of the whole resolved cell, together with the content of each file that its trials
read. Stale trials stay in the journal, under a key that nobody asks for.
"""

import contextlib
import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch import __version__
from maxbatch.engine.journal import Entry, Journal, TrialEnded, read_journal
from maxbatch.errors import UserError
from maxbatch.matrix.specs import ModelSpec
from maxbatch.meters import Meter
from maxbatch.profile.scaling import Profile
from maxbatch.results.digest import digest, file_digest
from maxbatch.results.format import Environment, Outcome, Trial
from maxbatch.trial.runner import Answer

# A person's edit gives a file two contents. One that has had this many is being written by trials.
CONTENTS_OF_AN_OUTPUT = 3


def cell_key(environment: Environment, meter: Meter, name: str, model: ModelSpec | None) -> str:
    """Every field of the model counts, but for those that only choose which trials to run."""
    choices = "limit", "require", "measure", "size", "timeout", "compared_with"
    resolved = model and {key: value for key, value in vars(model).items() if key not in choices}
    return digest(__version__, environment.cache_key, meter, name, resolved)


@dataclass(eq=False)
class Measurement:
    """The trials of one key that read the same files."""

    key: str
    id: str
    trials: list[Trial] = field(default_factory=list)
    cut_short: list[int] = field(default_factory=list)
    files: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    facts: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    outside_pool: str = ""
    batch_place: str = ""


class TrialLog:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._stored: dict[str, dict[str, Measurement]] = defaultdict(dict)
        self._open: dict[str, Measurement] = {}
        self._code: set[str] = set()
        self._written: set[str] = set()
        self._on_disk: dict[str, str] = {}
        self._contents: dict[str, set[str]] = defaultdict(set)  # since this process started
        self._lent: dict[str, list[TrialEnded]] = defaultdict(list)
        for entry in _lasting(journal.earlier):
            self._store(entry)

    def borrow(self, folder: Path) -> None:
        """That run's trials are copied into this one, for each key that is asked for."""
        with contextlib.suppress(PermissionError):  # another user's run
            for entry in _lasting(read_journal(folder)):
                self._lent[entry.key].append(entry)

    def _store(self, entry: TrialEnded) -> None:
        new = Measurement(entry.key, entry.measurement_id)
        self._take(self._stored[entry.key].setdefault(new.id, new), entry)

    def measurement(self, key: str) -> Measurement:
        if key not in self._open:
            for entry in () if self._stored[key] else self._lent[key]:
                self._journal.add(entry.model_copy(update={"log_file": ""}))
                self._store(entry)
            current = filter(self._is_current, reversed(self._stored[key].values()))
            self._open[key] = next(current, None) or Measurement(key, secrets.token_hex(6))
        return self._open[key]

    def inputs(self, measurement: Measurement) -> dict[str, set[str]]:
        """The files that its trials read and did not write. No content means no file."""
        return {
            path: contents - {""}
            for path, contents in measurement.files.items()
            if not self._is_output(path, contents | self._contents[path])
        }

    def record(
        self,
        measurement: Measurement,
        name: str,
        size: int,
        answer: Answer | None,
        lasting: Collection[Outcome] = (Outcome.FIT, Outcome.OOM),
    ) -> None:
        """With no answer, the trial was cut short. Only a `lasting` outcome is used on resuming."""
        result, log = answer or (None, "")
        for file in (f for f in result.files if f.use != "written") if result else ():
            self._contents[file.path].add(file.digest)
            if file.use == "code" and len(self._contents[file.path] - {""}) > 1:
                raise _changed(file.path)
        entry = TrialEnded(key=measurement.key, measurement_id=measurement.id, size=size)
        entry.result, entry.is_lasting = result, not result or result.trial.outcome in lasting
        entry.log_file = self._journal.keep_log(f"{name}-{size}", log)
        self._journal.add(entry)
        self._take(measurement, entry)

    def check_unchanged(self) -> None:
        for path, contents in self._contents.items():
            if len(contents - {""}) > 1 and not self._is_output(path, contents):
                raise _changed(path)

    def _is_output(self, path: str, contents: set[str]) -> bool:
        varies = len(contents - {""}) >= CONTENTS_OF_AN_OUTPUT
        return path not in self._code and (path in self._written or varies)

    def _is_current(self, measurement: Measurement) -> bool:
        inputs = self.inputs(measurement)
        for path in inputs.keys() - self._on_disk.keys():
            self._on_disk[path] = file_digest(Path(path)) if os.path.isfile(path) else ""  # noqa: PTH113
            self._contents[path].add(self._on_disk[path])
        return all(contents == {self._on_disk[path]} - {""} for path, contents in inputs.items())

    def _take(self, measurement: Measurement, entry: TrialEnded) -> None:
        if (result := entry.result) is None:
            measurement.cut_short.append(entry.size)
            return
        result.trial.profile = result.recorded and Profile(result.trial.size, result.recorded)
        measurement.trials.append(result.trial)
        measurement.facts |= result.facts
        measurement.settings |= result.settings
        measurement.libraries.update(result.libraries)
        measurement.imported.update(result.imported)
        measurement.outside_pool = measurement.outside_pool or result.outside_pool
        measurement.batch_place = result.batch_place
        for file in result.files:
            if file.use == "written":
                self._written.add(file.path)
            else:
                measurement.files[file.path].add(file.digest)
            if file.use == "code":
                self._code.add(file.path)


def _lasting(entries: Iterable[Entry]) -> Iterator[TrialEnded]:
    return (entry for entry in entries if isinstance(entry, TrialEnded) and entry.is_lasting)


def _changed(path: str) -> UserError:
    return UserError(f"{path} changed during the sweep. Run the same command again.")
