"""A run's folder: reading it, and writing it so that a crash loses nothing."""

import base64
import contextlib
import gzip
import io
import json
import os
import re
import shutil
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.results.format import FORMAT, Run
from maxbatch.results.scrub import Scrubber
from maxbatch.units import GIB, show_bytes

RESULTS = "results.json"
REPORT = "report.html"
ISSUE = "issue.md"


Kind = TypeVar("Kind", bound=Run)

# How a report carries its run. Users' text is escaped, so it cannot look like this.
_EMBEDDED = re.compile(rb'<a id="run" [^>]*href="data:application/gzip;base64,([^"]*)"')
MOST_BYTES = GIB


def embed(run: Run) -> str:
    packed = gzip.compress(run.model_dump_json().encode(), compresslevel=6, mtime=0)
    return f"data:application/gzip;base64,{base64.b64encode(packed).decode()}"


def _read(file: Path) -> bytes:
    too_large = UserError(f"{file} is larger than {show_bytes(MOST_BYTES)}, the limit for a run.")
    try:
        if file.stat().st_size > MOST_BYTES:
            raise too_large
        content = file.read_bytes()
        if file.suffix.lower() in (".html", ".htm"):
            if not (found := _EMBEDDED.search(content)):
                raise UserError(f"{file} is not a report with a run in it. Give its {RESULTS}.")
            with gzip.open(io.BytesIO(base64.b64decode(found[1]))) as stream:
                content = stream.read(MOST_BYTES + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{file}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MOST_BYTES:
        raise too_large
    return content


def load(path: Path) -> Run:
    """Read a run from its folder, its results.json or its report."""
    return load_as(Run, path)


def load_as(kind: type[Kind], path: Path) -> Kind:
    file = path / RESULTS if path.is_dir() else path
    content = _read(file)
    with contextlib.suppress(ValidationError):  # the quick way; the slow one says what is wrong
        if (run := kind.model_validate_json(content)).format <= FORMAT:
            return run
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{file} is damaged or is not a maxbatch run: {error}. Restore it, or move it away."
        ) from None
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{file} has format {version}, newer than {FORMAT}. Upgrade maxbatch.")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{file} is not a maxbatch run: {where}: {first['msg']}.") from None


def write_whole(file: Path, text: str) -> None:
    """Readers see the old file or the new one, never part of either."""
    partial = file.with_name(f".{file.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as out:
            out.write(text)
            out.flush()
            os.fsync(out.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(file)) from None
    partial.replace(file)


def rendered_files(folder: Path) -> list[Path]:
    """Those that rendering a run into `folder` could replace."""
    names = REPORT, ISSUE, "benchmark.json", "junit.xml", "summary.md", "repro-*.py"
    return [file for name in names for file in folder.glob(name)]


class Store:
    def __init__(self, folder: Path, scrubber: Scrubber) -> None:
        self.folder = folder
        self.scrubber = scrubber
        self._writing = threading.Lock()

    def previous(self) -> Run | None:
        if (self.folder / RESULTS).exists():
            return load(self.folder)
        for file in rendered_files(self.folder):
            raise UserError(f"{self.folder} has a {file.name} but no run. Choose another --out.")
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
