"""A run's public files: reading them, and writing each so that a crash loses nothing."""

import base64
import contextlib
import gzip
import io
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.results.format import FORMAT, Run
from maxbatch.units import GIB, show_bytes

RESULTS = "results.json"
REPORT = "report.html"
ISSUE = "issue.md"
PRIVATE_FOLDER = ".private"
JOURNAL = f"{PRIVATE_FOLDER}/journal.jsonl"
SCRIPT_MARK = "# Written by maxbatch, and needs nothing of it."
BASELINES = "baselines.json"  # in a history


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
        raise UserError(
            f"{file} is damaged or is not a maxbatch run: {where} {first['msg']}."
        ) from None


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
    files = [file for name in names for file in folder.glob(name)]
    return [f for f in files if f.suffix != ".py" or SCRIPT_MARK.encode() in f.read_bytes()[:99]]


@contextlib.contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Gives it a private folder, which ignores itself in git, and keeps other sweeps out."""
    private = folder / PRIVATE_FOLDER
    for place in (folder.resolve(), *folder.resolve().parents):
        if (place / BASELINES).exists() and b'"nights"' in (place / BASELINES).read_bytes():
            raise UserError(f"{folder} is inside a history, whose nights are never written again.")
    with contextlib.ExitStack() as stack:
        try:
            private.mkdir(0o700, parents=True, exist_ok=True)
            private.chmod(0o700)
            stack.enter_context(lock(private / "lock", wait=False))
            (private / ".gitignore").write_text("*\n")
        except BlockingIOError:
            raise UserError(f"Another sweep is writing to {folder}.") from None
        except OSError as error:
            raise UserError(f"Cannot keep a run in {folder}: {error.strerror}.") from None
        yield


def set_aside(folder: Path, run: str) -> Path:
    """Makes room for a new run, and loses nothing that cannot be rendered again."""
    private, name = folder / PRIVATE_FOLDER, Path(run).name.lstrip(".")
    places = (private / "earlier" / f"{name}{f'-{n}' if n else ''}" for n in itertools.count())
    (place := next(each for each in places if not each.exists())).mkdir(parents=True)
    for file in rendered_files(folder):
        file.unlink()
    for file in filter(Path.exists, (folder / RESULTS, private / "logs", folder / JOURNAL)):
        file.rename(place / file.name)
    return place
