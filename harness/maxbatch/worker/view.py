"""A folder in scratch space that shows the whole file system, and can be changed in its place.

What has not been changed is a link to the real thing. A folder of the view gets links of its own
only once something in it is to change.
"""

import io
import os
import re
import shutil
import sys
import tempfile
import tokenize
from typing import Any, Dict, List, Set

# So much of a project is laid out at the start, for the native code that writes by a relative path.
MOST_MIRRORED, MOST_IN_A_FOLDER, MOST_COPIED_BYTES = 2000, 500, 2**16
# The calls as they are before anything is redirected.
_real: Dict[str, Any] = dict(vars(os), open=io.open)


def is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def is_installed(path: str) -> bool:
    return bool(re.search(r"/lib(64)?/python\d", path))


class View:
    def __init__(self) -> None:
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="view-"))
        self.project = os.getcwd()
        self.opened: Set[str] = set()
        self._unlisted: Set[str] = set()
        self._fill(self.root, "/")

    def place_of(self, path: str) -> str:
        path = os.path.abspath(path)
        return path if is_under(path, self.root) else self.root + path.rstrip("/")

    def target_of(self, place: str) -> str:
        """Where a link leads out of the view. Empty for anything else."""
        try:
            target: str = _real["readlink"](place)
        except OSError:
            return ""
        return target if target.startswith("/") and not is_under(target, self.root) else ""

    def _fill(self, place: str, folder: str) -> None:
        self.opened.add(place)
        try:
            for name in _real["listdir"](folder):
                _real["symlink"](os.path.join(folder, name), os.path.join(place, name))
        except PermissionError:
            self._unlisted.add(place)

    def detach(self, place: str, keeps: bool = True) -> None:
        """Makes it the view's own: a copy of a file, or a folder of links."""
        target = self.target_of(place)
        if not target:
            return
        is_folder, is_file = _real["access"](target + "/.", os.F_OK), os.path.isfile(place)
        if is_folder or is_file or not _real["access"](target, os.F_OK):  # not a device or a pipe
            _real["unlink"](place)
        if is_folder:
            _real["mkdir"](place)
            self._fill(place, target)
        elif is_file and keeps:
            with _real["open"](target, "rb") as old, _real["open"](place, "wb") as new:
                shutil.copyfileobj(old, new)
            status = _real["stat"](target)
            _real["chmod"](place, status.st_mode & 0o777 | 0o200)
            _real["utime"](place, ns=(status.st_atime_ns, status.st_mtime_ns))

    def reach(self, path: str) -> str:
        """Its place, in a folder that is the view's own."""
        place, folder = self.place_of(path), self.root
        for name in place[len(self.root) :].split("/")[1:]:
            self.detach(folder)
            parent, folder = folder, folder + "/" + name
            real = folder[len(self.root) :]
            if parent in self._unlisted and os.path.exists(real) and not os.path.lexists(folder):
                _real["symlink"](real, folder)
        return place

    def mirror(self, path: str) -> None:
        """Detaches a folder, and as much under it as is quick to."""
        waiting, count = [self.reach(path)], 0
        while waiting and count < MOST_MIRRORED:
            folder = waiting.pop(0)
            self.detach(folder)
            for name in sorted(_real["listdir"](folder))[:MOST_IN_A_FOLDER]:
                place, count = os.path.join(folder, name), count + 1
                if not _real["access"](place, os.R_OK):
                    continue
                if os.path.isdir(place):
                    waiting += [place] if _is_worth_opening(place) else []
                elif _real["stat"](place).st_size <= MOST_COPIED_BYTES:
                    self.detach(place)

    def enter(self, files: Dict[str, str]) -> None:
        """Works in the view of the current folder from now on, with these files in it."""
        self.mirror(self.project)
        for path, text in files.items():
            self.detach(self.reach(path), keeps=False)
            os.makedirs(os.path.dirname(self.place_of(path)), exist_ok=True)
            lines = io.BytesIO(text.encode()).readline
            encoding = tokenize.detect_encoding(lines)[0] if path.endswith(".py") else "utf-8"
            with _real["open"](self.place_of(path), "w", encoding=encoding, newline="") as file:
                file.write(text)
        is_own = [is_under(each, self.project) and not is_installed(each) for each in sys.path]
        sys.path[:] = [self.place_of(each) if own else each for each, own in zip(sys.path, is_own)]
        os.chdir(self.place_of(self.project))


def _is_worth_opening(folder: str) -> bool:
    """A data set, a virtual environment and .git are not."""
    with _real["scandir"](folder) as entries:
        names: List[str] = [entry.name for entry, _ in zip(entries, range(MOST_IN_A_FOLDER))]
    is_hidden = os.path.basename(folder).startswith((".", "__pycache__"))
    return len(names) < MOST_IN_A_FOLDER and "pyvenv.cfg" not in names and not is_hidden
