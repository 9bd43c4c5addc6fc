"""Puts a function of ours around a library's, whenever that library comes to be imported."""

import functools
import importlib.util
import sys
import types
from typing import Any, Callable, Dict, List


class _Unbound:
    """Stands for a built-in. A function would turn into a method as an attribute of a class."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(*given: Any, **options: Any) -> Any:
        return given[0]._call(*given[1:], **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def wrap_call(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the original, and then its arguments. A release that lacks it is left alone.

    The wrapper passes for the original, which also keeps AutoGraph from converting it.
    """
    original = getattr(owner, name, None)
    if owner is None or original is None:
        return

    @functools.wraps(original, updated=() if isinstance(original, type) else ("__dict__",))
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    is_built_in = isinstance(original, (types.BuiltinFunctionType, _Unbound))
    setattr(owner, name, _Unbound(original, wrapped) if is_built_in else wrapped)


class _ImportWatcher:
    def __init__(self) -> None:
        self.waiting: Dict[str, List[Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        actions = self.waiting.pop(name, None)
        if not actions:
            return None
        spec: Any = importlib.util.find_spec(name)
        self.waiting[name] = actions  # it may only have been looked for

        def run(original: Callable[[Any], None], module: Any) -> None:
            original(module)
            for action in self.waiting.pop(name, []) if module.__name__ == name else []:
                action(sys.modules[name])

        if spec is not None and not isinstance(spec.loader, type):
            wrap_call(spec.loader, "exec_module", run)
        return spec


_import_watcher: Any = _ImportWatcher()


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if sys.modules.get(name) is not None:
        return action(sys.modules[name])
    if _import_watcher not in sys.meta_path:
        sys.meta_path.insert(0, _import_watcher)
    _import_watcher.waiting.setdefault(name, []).append(action)
