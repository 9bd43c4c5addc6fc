"""How a sweep or a bisection ends: the export, its place in a history, and the reports."""

import contextlib
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from maxbatch.engine.engine import Engine
from maxbatch.engine.journal import RunEnded
from maxbatch.publish.export import Exporter
from maxbatch.publish.history import join
from maxbatch.publish.scan import find_secret, safe_to_show
from maxbatch.publish.trends import set_in_history
from maxbatch.report.files import write_report
from maxbatch.report.labels import last_failure
from maxbatch.results.store import PRIVATE_FOLDER, RESULTS, write_whole

DETAIL_LINES, MOST_DETAILS = 8, 3


@dataclass
class Publisher:
    engine: Engine
    folder: Path
    with_source: bool
    history: Path | None = None
    is_night: bool = False
    detail: str = ""  # what another program said of an error that ended the run

    def exporter(self) -> Exporter:
        run, matrix = self.engine.run, self.engine.environments.matrix
        if self.with_source and (place := find_secret(matrix, run, self._users_files())):
            self.with_source = False
            run.notes.append(
                f"None of your own text is published, since {place} looks like a secret. Move it "
                "to a variable. In source that holds none, end the line with "
                "'# pragma: allowlist secret'."
            )
        return Exporter(matrix, with_source=self.with_source)

    def _users_files(self) -> Iterator[tuple[str, str]]:
        for place in self.engine.places.values():
            yield from place.carried(self.engine.environments.matrix.folder).texts.items()

    @contextlib.contextmanager
    def at_end(self) -> Iterator[None]:
        """Writes the public files however the block ends."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                if self.engine.run.cells or not (self.folder / RESULTS).exists():
                    self._write()
            raise
        self._write()
        finished = self.engine.run.finished
        self.engine.environments.journal.add(RunEnded(finished=finished, is_night=self.is_night))

    def _write(self) -> None:
        self._show_failures()
        run = self.exporter().export(self.engine.run)
        if self.history:
            set_in_history(run, join(run, self.history))
        write_whole(self.folder / RESULTS, run.model_dump_json(indent=1) + "\n")
        write_report(run, self.folder)

    def _show_failures(self) -> None:
        """The public files lack what an error said, so the terminal gives it."""
        pool = self.engine.environments
        logs = {name: record.log for name, record in pool.records.items()}
        logs["The installer"] = self.detail
        for cell in self.engine.run.cells:
            logs[cell.id] = failure.log if cell.reason and (failure := last_failure(cell)) else ""
        failures = [(name, log) for name, log in logs.items() if log][:MOST_DETAILS]
        for name, log in failures:
            shown = safe_to_show("\n".join(log.splitlines()[-DETAIL_LINES:]), pool.matrix)
            pool.progress.say(f"{name} said:\n{textwrap.indent(shown, '  ')}")
        if failures:
            pool.progress.say(f"{self.folder / PRIVATE_FOLDER} has the whole logs.")
