"""Keeps a trial at a git ref from importing the working tree, as an editable install would."""

import glob
import importlib.machinery
import json
import os
import sys
import urllib.parse
from typing import Any

from .protocol import WorkerError
from .view import is_installed, is_under


class Relocation:
    def __init__(self, tree: str, checkout: str) -> None:
        self._tree, self._checkout = tree, checkout

    def start(self) -> None:
        self._refuse_copies()
        finder: Any = self
        sys.path[:] = map(self._moved, sys.path)
        sys.meta_path.insert(0, finder)

    def _moved(self, path: str) -> str:
        """A virtual environment inside the working tree stays where it is."""
        is_own = is_under(path, self._tree) and not is_under(path, self._checkout)
        is_own &= not is_installed(path) and not is_under(path, os.path.dirname(__file__))
        is_own &= not is_under(path, os.environ.get("MAXBATCH_SCRATCH", "/dev"))
        return self._checkout + path[len(self._tree) :] if is_own else path

    def _refuse_copies(self) -> None:
        for folder in sys.path:
            for file in glob.glob(glob.escape(folder) + "/*.dist-info/direct_url.json"):
                with open(file, encoding="utf-8") as text:
                    origin = json.load(text)
                path = urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)
                is_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
                if is_copy and self._moved(path) != path:
                    name = os.path.basename(os.path.dirname(file)).partition("-")[0]
                    raise WorkerError(
                        f"{name} is a copy of the working tree, and would stand in for the ref's. "
                        "Install it with 'pip install -e'"
                    )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        later = sys.meta_path[[*map(id, sys.meta_path)].index(id(self)) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if not spec or not spec.origin or self._moved(spec.origin) == spec.origin:
            return spec
        folder = os.path.dirname(self._moved(spec.origin))
        folder = os.path.dirname(folder) if spec.submodule_search_locations else folder
        moved = importlib.machinery.PathFinder.find_spec(name, [folder])
        if not moved:
            raise ModuleNotFoundError(f"No module named '{name}' at this ref", name=name)
        return moved
