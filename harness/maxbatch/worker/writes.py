"""Sends what a script writes to a view of the file system, and lets it read that back."""

import builtins
import functools
import glob
import io
import os
import stat
import sys
import tempfile
from typing import Any, Callable, Dict, Iterator, List, Tuple

from .patching import after_import, wrap_call
from .view import View, is_under

# Each of these takes paths as its first arguments. They are given by keyword and by what is done
# with them: r reads, w replaces, a changes in place, n changes only the name, e empties a folder,
# d writes into a folder, and m goes by the mode that comes next. A dash is no path.
_OS_CALLS = {
    "path:r": "stat lstat listdir access readlink",
    "path:a": "chdir mkdir rmdir chmod chown utime truncate mkfifo",
    "path:n": "remove unlink",
    "src:n dst:n": "rename replace",
    "src:a dst:n": "link",
    "- dst:n": "symlink",
}
_TENSORFLOW_FILES = {
    ":r": "FileExists GetMatchingFiles GetChildren IsDirectory Stat BufferedInputStream",
    ":a": "CreateDir RecursivelyCreateDir",
    ":w": "WriteStringToFile",
    ":m": "WritableFile CreateWritableFile",
    ":n": "DeleteFile",
    ":e": "DeleteRecursively",
    ":n :n": "RenameFile",
    ":r :w": "CopyFile",
}
_CHECKPOINTS = {"- file_prefix:n": "TrackableSaver.save", "- save_path:r": "TrackableSaver.restore"}
# Libraries whose native code opens a file by itself.
_NATIVE_CALLS = {
    "shutil": {"path:e": "rmtree"},
    "sqlite3": {"database:a": "connect"},
    "h5py": {"- name:m": "File.__init__"},
    "cv2": {"filename:w": "imwrite", "filename:r": "imread"},
    "torch": {"- f:w": "save", "f:r": "load"},
    "torch.jit": {"- f:w": "save ScriptModule.save", "f:r": "load"},
    "safetensors.torch": {"- filename:w": "save_file", "filename:r": "load_file"},
    "tensorflow": {
        "logdir:d": "summary.create_file_writer",
        "- export_dir:d": "saved_model.save",
        "- filename:n": "data.Dataset.cache",
    },
    "tensorflow.python.lib.io._pywrap_file_io": _TENSORFLOW_FILES,
    "tensorflow.python._pywrap_file_io": _TENSORFLOW_FILES,
    "tensorflow.python.pywrap_tensorflow": _TENSORFLOW_FILES,
    "tensorflow.python.checkpoint.checkpoint": _CHECKPOINTS,
    "tensorflow.python.training.tracking.util": _CHECKPOINTS,
    "tensorflow.python.training.py_checkpoint_reader": {"filepattern:r": "NewCheckpointReader"},
    "tensorflow.python.training.saver": {
        "- - save_path:n": "Saver.save",
        "- - save_path:r": "Saver.restore",
    },
    "tensorflow.python.summary.writer.event_file_writer": {
        "- logdir:d": "EventFileWriter.__init__"
    },
}
_DOWNLOADS = "KERAS_HOME", "HF_HOME", "TORCH_HOME", "TFDS_DATA_DIR", "CUDA_CACHE_PATH"
_HOME_DOWNLOADS = ".keras", ".nv", ".triton", "tensorflow_datasets"


def writable_folders() -> List[str]:
    """Scratch space, devices, and the caches that would otherwise be filled again by each trial."""
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or home + "/.cache"
    caches = glob.glob(glob.escape(cache) + "/*") if is_under(os.getcwd(), cache) else [cache]
    caches += [home + "/" + name for name in _HOME_DOWNLOADS]
    caches += [os.path.abspath(os.environ[name]) for name in _DOWNLOADS if os.environ.get(name)]
    caches = [each for each in caches if os.path.isdir(each) and not is_under(os.getcwd(), each)]
    scratch = os.path.realpath(os.environ.get("MAXBATCH_SCRATCH") or tempfile.gettempdir())
    return [scratch, "/dev", "/proc", "/sys", *caches]


class _Entry:
    """Of a listing in the view. It follows the view's links, or a walk would pass over them."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path) if follow_symlinks else os.lstat(self.path)

    def _is(self, kind: Callable[[int], bool], follows: bool) -> bool:
        try:
            return kind(self.stat(follows).st_mode)
        except OSError:
            return False

    def is_dir(self, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(False).st_ino


class _Listing:
    def __init__(self, folder: Any) -> None:
        self._entries = iter([_Entry(folder, name) for name in os.listdir(folder)])

    def __iter__(self) -> Iterator[_Entry]:
        return self._entries

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> "_Listing":
        return self

    def close(self, *error: Any) -> None:
        pass

    __exit__ = close


class Redirection:
    def __init__(self, view: View, writable: List[str]) -> None:
        self._view, self._writable = view, tuple(os.path.join(each, "") for each in writable)
        self._changed: Tuple[str, ...] = (os.path.join(view.project, ""),)  # real folders

    def start(self) -> None:
        wrap_call(os, "lstat", self._lstat)
        wrap_call(os, "scandir", self._scandir)
        self._follow(_OS_CALLS, os)
        self._follow({"path:m": "open"}, os)
        self._follow({"file:m": "open"}, io)
        vars(builtins)["open"] = io.open
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)  # before 3.11
        names = " ".join(["scandir", "open", *_OS_CALLS.values()]).split()
        for name in (name for name in names if hasattr(accessor, name)):
            owner = io if name == "open" and sys.version_info >= (3, 10) else os
            setattr(accessor, name, staticmethod(getattr(owner, name)))
        for name, calls in _NATIVE_CALLS.items():
            after_import(name, functools.partial(self._follow, calls))

    def _follow(self, calls: Dict[str, str], module: Any) -> None:
        for roles, names in calls.items():
            for *path, name in (each.split(".") for each in names.split()):
                owner = functools.reduce(lambda at, part: getattr(at, part, None), path, module)
                wrap_call(owner, name, functools.partial(self._call, roles.split()))

    def _call(self, *given: Any, **options: Any) -> Any:
        roles, original, *arguments = given
        is_by_descriptor = any(v is not None for k, v in options.items() if k.endswith("dir_fd"))
        for position, role in enumerate([] if is_by_descriptor else roles):
            keyword, _, use = role.partition(":")
            if use == "m":
                named = options.get("mode", options.get("flags", "r"))
                use = _use_of([*arguments[position + 1 :], options.get("flags", named)][0])
            if use and position < len(arguments):
                arguments[position] = self.redirected(arguments[position], use)
            elif use and keyword in options:
                options[keyword] = self.redirected(options[keyword], use)
        return original(*arguments, **options)

    def redirected(self, given: Any, use: str) -> Any:
        text = os.fsdecode(given) if isinstance(given, (str, bytes, os.PathLike)) else ""
        if not text or "://" in text or text == ":memory:":
            return given
        view, path = self._view, os.path.abspath(text)
        is_inside = is_under(path, view.root)
        real = path[len(view.root) :] if is_inside else path
        if not is_inside and (path + "/").startswith(self._writable):
            return given
        if use == "r" and (is_inside or not (path + "/").startswith(self._changed)):
            return given
        place = view.place_of(path) if use == "r" else self._prepare(real, use)
        place += "/" * text.endswith("/")
        return given if is_inside else os.fsencode(place) if isinstance(given, bytes) else place

    def _prepare(self, real: str, use: str) -> str:
        view = self._view
        if not real.startswith(self._changed):
            self._changed += (os.path.join(os.path.dirname(real), ""),)
        place = view.reach(real)
        if use == "e" and os.path.isdir(place):  # native code would follow the links in it
            os.rename(place, tempfile.mkdtemp(dir=os.path.dirname(view.root)) + "/removed")
            os.mkdir(place)
        elif use == "d" and os.path.isdir(place):
            view.mirror(place)
        elif use in "wa":
            view.detach(place, keeps=use == "a")
        return place

    def _lstat(self, original: Callable[..., Any], path: Any, **options: Any) -> Any:
        """One of the view's own links passes for what it stands for."""
        if not isinstance(path, int) and options.get("dir_fd") is None:
            place = os.path.abspath(os.fsdecode(path))
            if os.path.dirname(place) in self._view.opened:
                path = self._view.target_of(place) or path
        return original(path, **options)

    def _scandir(self, original: Callable[..., Any], path: Any = ".") -> Any:
        if isinstance(path, int):
            return original(path)
        given = os.fspath(path or ".")
        place = self.redirected(given, "r")
        is_real = place is given and os.path.abspath(os.fsdecode(place)) not in self._view.opened
        return original(path) if is_real else _Listing(given)


def _use_of(mode: Any) -> str:
    if isinstance(mode, int):
        return "w" if mode & os.O_TRUNC else "a" if mode & (os.O_ACCMODE | os.O_CREAT) else "r"
    return "w" if "w" in str(mode) else "a" if set(str(mode)) & set("ax+") else "r"
