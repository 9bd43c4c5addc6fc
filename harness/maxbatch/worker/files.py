"""Reports each local file that a trial imports, reads or writes, so that an edit is noticed."""

import builtins
import contextlib
import hashlib
import importlib.machinery
import io
import os
import site
import sys
import types
from typing import Any, Callable, Set, Tuple

from .protocol import Channel, FileUsed

# A file larger than this is data, and so is every file after this many. Data is not followed.
MOST_BYTES, MOST_FILES = 2**20, 1000
_SYSTEM = ["/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share"]
_open = io.open


class _Watched:
    """Not a function, which as an attribute of a class would turn into a method."""

    def __init__(self, call: Callable[..., Any], note: Callable[..., None]) -> None:
        self.__wrapped__, self._note = call, note

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self._note(*arguments, **options)
        return self.__wrapped__(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class FileLog:
    """It reports at once, because the trial may be killed a moment later.

    An audit hook would see more, but is called for every `id()`, which would slow timed steps.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._seen: Set[Tuple[str, str]] = set()
        installed = [os.path.dirname(os.__file__), os.path.dirname(__file__), *_SYSTEM]
        installed += [path for path in sys.path if path.endswith(("-packages", "lib-dynload"))]
        installed += getattr(site, "getsitepackages", list)()
        installed.append(os.environ.get("TMPDIR", "/tmp"))  # frameworks generate modules there
        self._installed = tuple(os.path.join(folder, "") for folder in installed)

    def start(self) -> None:
        finder: Any = self
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)
        vars(builtins)["open"] = vars(io)["open"] = _Watched(_open, self._note_open)
        for name in ("rename", "replace"):
            vars(os)[name] = _Watched(vars(os)[name], self._note_move)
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

    def note(self, file: Any, use: str) -> None:
        full = use != "code" and len(self._seen) > MOST_FILES
        if full or not isinstance(file, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(file))
        if (path, use) in self._seen or path.startswith(self._installed):
            return
        self._seen.add((path, use))
        if use == "written" or (use == "read" and not os.path.exists(path)):
            self._channel.send(FileUsed(path, use))
        elif os.path.isfile(path) and (use == "code" or os.path.getsize(path) <= MOST_BYTES):
            with contextlib.suppress(PermissionError), _open(path, "rb") as content:
                self._channel.send(FileUsed(path, use, sha256_of(content)))


def sha256_of(file: Any) -> str:
    """In small pieces, since this process's memory is being measured."""
    digest = hashlib.sha256()
    for piece in iter(lambda: file.read(2**15), b""):
        digest.update(piece)
    return digest.hexdigest()


def report_to(address: str) -> None:
    """Start reporting from a Python that a command started, with the script that it runs."""
    files = FileLog(Channel(os.open(address, os.O_WRONLY)))
    with _open("/proc/self/cmdline", "rb") as words:
        for script in [word for word in words.read().split(b"\0") if word.endswith(b".py")][:1]:
            files.note(script, "code")
    files.start()
