"""A run's folder: reading it, and writing it so that a crash loses nothing."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.results.format import FORMAT, Run
from maxbatch.results.scrub import Scrubber

RESULTS = "results.json"
REPORT = "report.html"


def load(path: Path) -> Run:
    """Read a run from its folder or from its results.json."""
    file = path / RESULTS if path.is_dir() else path
    try:
        data = json.loads(file.read_bytes())
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{file} is damaged or is not a maxbatch run: {error}.") from None
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{file} has format {version}, newer than {FORMAT}. Upgrade maxbatch.")
    try:
        return Run.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{file} is not a maxbatch run: {where}: {first['msg']}.") from None


def write_whole(file: Path, text: str) -> None:
    """Readers see the old file or the new one, never part of either."""
    partial = file.with_name(f".{file.name}.partial")
    with partial.open("w", encoding="utf-8") as out:
        out.write(text)
        out.flush()
        os.fsync(out.fileno())
    partial.replace(file)


class Store:
    def __init__(self, folder: Path, scrubber: Scrubber) -> None:
        self.folder = folder
        self.scrubber = scrubber
        self._writing = threading.Lock()

    def previous(self) -> Run | None:
        if (self.folder / RESULTS).exists():
            return load(self.folder)
        if (self.folder / REPORT).exists():
            raise UserError(f"{self.folder} has a {REPORT} but no run. Choose another --out.")
        return None

    @contextlib.contextmanager
    def editing(self, run: Run) -> Iterator[None]:
        """Change `run` inside this block, one thread at a time; it is saved at the end."""
        with self._writing:
            yield
            text = run.model_dump_json(indent=1, context=self.scrubber)
            write_whole(self.folder / RESULTS, text + "\n")

    def set_aside(self) -> Path:
        """Keep a copy of the stored run, before trials are dropped from it."""
        attic = self.folder / "superseded"
        attic.mkdir(exist_ok=True)
        number = 1
        while (copy := attic / f"results-{number}.json").exists():
            number += 1
        shutil.copyfile(self.folder / RESULTS, copy)
        return copy


@contextlib.contextmanager
def open_store(folder: Path, scrubber: Scrubber) -> Iterator[Store]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock(folder / ".lock", wait=False))
        except BlockingIOError:
            raise UserError(f"Another sweep is writing to {folder}.") from None
        except OSError as error:
            raise UserError(f"Cannot keep a run in {folder}: {error.strerror}.") from None
        yield Store(folder, scrubber)


def unfinished_run(root: Path, matrix_id: str) -> Path | None:
    """The folder of this matrix's latest run under `root`, if that run is unfinished."""
    for file in sorted(root.glob(f"*/{RESULTS}"), key=lambda f: f.stat().st_mtime, reverse=True):
        with contextlib.suppress(UserError):  # somebody else's file
            run = load(file)
            if run.matrix_id == matrix_id:
                return None if run.finished else file.parent
    return None
