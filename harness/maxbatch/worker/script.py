"""Runs a script as `python SCRIPT` would, but in a view, and only for the steps that are wanted."""

import os
import sys
import traceback
import types
from typing import Callable, Dict, List, NoReturn

from .model import offer_to_children
from .protocol import Request, Script
from .script_steps import ScriptSteps
from .view import View
from .writes import Redirection, writable_folders

Follower = Callable[[ScriptSteps], None]  # it finds the steps in one library

_FOR_CHILDREN = """
imported = caught = lambda: None
training = repeating = lambda make, flag: make()
validation = again = lambda given: given or True
"""
# What a script's own sums and plots raise when they miss the batches that were skipped.
_BOOKKEEPING = AssertionError, LookupError, ValueError, ZeroDivisionError, FileNotFoundError


def edited_files(request: Request) -> Dict[str, str]:
    files = dict(request.files)
    for path, edits in Script(*request.script or ()).edits.items():
        for start, end, text in sorted(edits, reverse=True):
            files[path] = files[path][:start] + text + files[path][end:]
    return files


def run_script(steps: ScriptSteps, view: View, followers: List[Follower]) -> NoReturn:
    request, writable = steps.request, writable_folders()
    path, files = view.place_of(request.model or ""), edited_files(request)
    view.enter(files)
    Redirection(view, writable).start()
    for follow in followers:
        follow(steps)
    offer_to_children("maxbatch_run", _FOR_CHILDREN)
    main = types.ModuleType("__main__")
    main.__file__, folder = path, os.path.dirname(path)
    package: List[str] = []
    while steps.script.is_in_package and os.path.exists(folder + "/__init__.py"):  # as with -m
        folder, name = os.path.split(folder)
        package.insert(0, name)
    main.__package__ = ".".join(package) or None
    vars(sys)["modules"].update(__main__=main, maxbatch_run=steps)
    sys.path[:] = [folder, *sys.path, os.getcwd()]
    sys.argv[:] = [path, *steps.script.arguments]
    if not steps.script.marks_imports:
        steps.imported()
    try:
        exec(compile(files[request.model or ""], path, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        if end.code:
            raise
    except Exception as error:
        if not (isinstance(error, _BOOKKEEPING) and steps.is_shortened and steps.count >= 2):
            steps.fail(error)
        traceback.print_exc()
    try:
        steps.script_ended()
    except Exception as error:  # a device may report its failure only when it is waited for
        steps.fail(error)
