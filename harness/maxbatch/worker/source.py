"""Runs a model's file."""

import os
import sys
import types
from typing import Any, Callable, Union


def load_build(source: Union[bytes, str], path: str, name: str) -> Callable[..., Any]:
    sys.path.insert(0, os.path.dirname(path))
    sys.argv[:] = [path]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    build: Callable[..., Any] = module.build
    return build
