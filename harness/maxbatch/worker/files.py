"""Reports each local file that a trial imports, reads or writes, so that an edit is noticed."""

import builtins
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import io
import json
import os
import site
import stat
import sys
import types
from typing import Any, Callable, Set, Tuple

from .patching import wrap_call
from .process import follow_mappings
from .protocol import Channel, FileUsed, HighWater
from .relocation import Relocation
from .tree_memory import SHARED_FOLDER, SHARED_LIST

# A file larger than this is data, and so is every file after this many. Data is not followed.
MOST_BYTES, MOST_FILES = 2**20, 1000
_SYSTEM = ["/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share"]
_open, _stat, _access = io.open, os.stat, os.access  # as they are before anything is redirected


def _watch(owner: Any, name: str, note: Callable[..., None]) -> None:
    def noted(original: Any, *arguments: Any, **options: Any) -> Any:
        note(*arguments, **options)
        return original(*arguments, **options)

    wrap_call(owner, name, noted)


class FileLog:
    """It reports at once, because the trial may be killed a moment later.

    An audit hook would see more, but is called for every `id()`, which would slow timed steps.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._seen: Set[Tuple[str, str]] = set()
        self.view = ""  # the root of a script's view, whose files go by their real paths
        installed = [os.path.dirname(os.__file__), os.path.dirname(__file__), *_SYSTEM]
        installed += [path for path in sys.path if path.endswith(("-packages", "lib-dynload"))]
        installed += getattr(site, "getsitepackages", list)()
        self._scratch = os.environ.get("TMPDIR", "/tmp")
        installed.append(self._scratch)  # frameworks generate modules there
        self._installed = tuple(os.path.join(folder, "") for folder in installed)

    def start(self) -> None:
        finder: Any = self
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)
        _watch(io, "open", self._note_open)
        vars(builtins)["open"] = io.open
        for name in ("rename", "replace"):
            _watch(os, name, self._note_move)
        if importlib.util.find_spec("_posixshmem"):
            _watch(importlib.import_module("_posixshmem"), "shm_open", self._note_shared_block)
        accessor: Any = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        if getattr(accessor, "open", None) is _open:  # Python 3.10 keeps its own reference
            accessor.open = io.open

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None:
            self.note(spec.origin, "code")
        return spec

    def _note_open(self, file: Any = None, mode: Any = "r", *_: Any, **__: Any) -> None:
        self.note(file, "written" if set(str(mode)) & set("wax+") else "read")

    def _note_move(self, src: Any = None, dst: Any = None, **_: Any) -> None:
        self.note(dst, "written")

    def _note_shared_block(self, path: str, flags: int, *_: Any, **__: Any) -> None:
        if flags & os.O_CREAT:
            self.note(SHARED_FOLDER + path.lstrip("/"), "written")

    def note_modules(self) -> None:
        """Catch what other finders loaded, such as editable installs."""
        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType:  # asking a lazy module would load it
                self.note(vars(module).get("__file__"), "code")

    def read_code(self, path: str) -> bytes:
        """The bytes that are reported are the bytes that run."""
        with _open(path, "rb") as file:
            source = file.read()
        self._seen.add((os.path.abspath(path), "code"))
        self._channel.send(FileUsed(os.path.abspath(path), "code", sha256_of(io.BytesIO(source))))
        return source

    def real(self, path: str) -> str:
        return path[len(self.view) :] if path.startswith(self.view + "/") else path

    def note(self, file: Any, use: str) -> None:
        if not isinstance(file, (str, bytes, os.PathLike)):
            return
        path = self.real(os.path.abspath(os.fsdecode(file)))
        if use == "written" and path.startswith(SHARED_FOLDER) and not os.path.exists(path):
            # Not by the channel, since a forked loader has none.
            with _open(os.path.join(self._scratch, SHARED_LIST), "ab") as listed:
                listed.write(os.fsencode(path) + b"\0")
        is_full = use != "code" and len(self._seen) > MOST_FILES
        if is_full or (path, use) in self._seen or path.startswith(self._installed):
            return
        self._seen.add((path, use))
        if use == "written" or (use == "read" and not _access(path, os.F_OK)):
            self._channel.send(FileUsed(path, use))
        elif _is_followed(path, use):
            with contextlib.suppress(PermissionError), _open(path, "rb") as content:
                self._channel.send(FileUsed(path, use, sha256_of(content)))


def _is_followed(path: str, use: str) -> bool:
    status = _stat(path) if _access(path, os.F_OK) else None
    is_file = status is not None and stat.S_ISREG(status.st_mode)
    return bool(status and is_file and (use == "code" or status.st_size <= MOST_BYTES))


def sha256_of(file: Any) -> str:
    """In small pieces, since this process's memory is being measured."""
    digest = hashlib.sha256()
    for piece in iter(lambda: file.read(2**15), b""):
        digest.update(piece)
    return digest.hexdigest()


def report_to(address: str) -> None:
    """Start reporting from a Python that a command started, with the script that it runs."""
    channel = Channel(os.open(address, os.O_WRONLY))
    files = FileLog(channel)
    follow_mappings(lambda mark: channel.send(HighWater(mark)))
    with _open("/proc/self/cmdline", "rb") as words:
        for script in [word for word in words.read().split(b"\0") if word.endswith(b".py")][:1]:
            files.note(script, "code")
    files.start()
    if os.environ.get("MAXBATCH_RELOCATION"):
        Relocation(*json.loads(os.environ["MAXBATCH_RELOCATION"])).start()
