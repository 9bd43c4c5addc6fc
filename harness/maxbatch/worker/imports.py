"""Loads the model, and reports each local file that it imports, so that an edit is noticed."""

import hashlib
import importlib.machinery
import os
import site
import sys
import types
from typing import Any, Callable, Optional, Set

from .channel import Channel


class ImportLog:
    """An import hook. It reports at once, because the trial may be killed a moment later."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._seen: Set[str] = set()
        installed = [os.path.dirname(os.__file__), os.path.dirname(__file__)]
        installed += [path for path in sys.path if path.endswith(("-packages", "lib-dynload"))]
        installed += getattr(site, "getsitepackages", list)()
        installed.append(os.environ.get("TMPDIR", "/tmp"))  # frameworks generate modules there
        self._installed = tuple(os.path.join(folder, "") for folder in installed)

    def start(self) -> None:
        finder: Any = self
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None:
            self.note(spec.origin)
        return spec

    def sweep_up(self) -> None:
        """Catch what other finders loaded, such as editable installs."""
        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType:  # asking a lazy module would load it
                self.note(vars(module).get("__file__"))

    def note(self, path: Optional[str]) -> None:
        if not isinstance(path, str) or path in self._seen or path.startswith(self._installed):
            return
        self._seen.add(path)
        if os.path.isfile(path):
            with open(path, "rb") as file:
                self.report(path, file.read())

    def report(self, path: str, content: bytes) -> None:
        self._seen.add(path)
        digest = hashlib.sha256(content).hexdigest()
        self._channel.send("imported", path=os.path.abspath(path), digest=digest)


def report_to(address: str) -> None:
    """Start reporting from a Python that a command started."""
    ImportLog(Channel(os.open(address, os.O_WRONLY))).start()


def load_model(path: str, imports: ImportLog) -> Callable[..., Any]:
    """Run the file from its source, so that the bytes reported are the bytes measured."""
    with open(path, "rb") as file:
        source = file.read()
    imports.report(path, source)
    sys.path.insert(0, os.path.dirname(path))
    sys.argv[:] = [path]
    module = sys.modules["_maxbatch_model"] = types.ModuleType("_maxbatch_model")
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    build: Callable[..., Any] = module.build
    return build
