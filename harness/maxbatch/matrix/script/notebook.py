"""A notebook's code as one script. Its outputs and its prose are left behind."""

import ast
import json
import re
import warnings
from typing import Any

from maxbatch.matrix.script import ScriptError

# A magic, a shell command or a call for help, perhaps with its result assigned.
_MAGIC = re.compile(r"(\s*)(?:([\w, ]+=)\s*)?(?:(%%?)(\w+)\s*(.*)|[!?].*|[\w.]+\?\??\s*)")
# `%pip install x` is commonly typed without its sign.
_BARE_MAGIC = re.compile(r"(\s*)(?:pip3?|conda|ls|cd|mkdir) +[^=(]+")
_RUNS_ITS_BODY = "time", "timeit", "capture", "prun"


def notebook_code(content: bytes, name: str) -> str:
    try:
        document = json.loads(content)
        cells: list[Any] = document.get("cells") or document["worksheets"][0]["cells"]
        codes = [
            "".join(cell.get("source", cell.get("input", "")))
            for cell in cells
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ScriptError(f"{name} is not a notebook with cells in it") from None
    parts = [_cell(code, f"code cell {n} of {name}") for n, code in enumerate(codes, 1)]
    text = "\n".join(parts) + "\n"
    # In a notebook these may stand in any cell, and none of them changes Python 3.
    future = r"^from __future__ import (absolute_import|division|print_function|unicode_lit).*"
    text = re.sub(future, "", text, flags=re.M)
    return f"display = print\n{text}" if re.search(r"(?<![\w.])display\(", text) else text


def _cell(code: str, place: str) -> str:
    first, _, body = code.replace("\r\n", "\n").lstrip("\n").partition("\n")
    if found := re.fullmatch(r"\s*%%(\w+)\s*(.*?)\s*", first):
        if found[1] in ("writefile", "file"):
            mode, file = "wa"[found[2].startswith("-a")], found[2].split()[-1]
            return f"print({body!r}, file=open({file!r}, {mode!r}), flush=True)"
        first, body = "", body if found[1] in _RUNS_ITS_BODY else ""
    lines = f"{first}\n{body}".rstrip().split("\n")
    # Only a line that Python refuses is IPython's, so text in a string stays as it is.
    while number := _refused_line("\n".join(lines)):
        magic = next((n for n in range(number - 1, -1, -1) if _as_python(lines[n])), None)
        if magic is None:
            raise ScriptError(f"line {number} of {place} is not valid Python")
        while lines[magic].endswith("\\") and magic + 1 < len(lines):
            lines[magic : magic + 2] = [lines[magic][:-1] + lines[magic + 1]]
        lines[magic] = _as_python(lines[magic]) or "pass"
    return "\n".join(lines)


def _refused_line(code: str) -> int:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError) as error:
        return min(getattr(error, "lineno", None) or 1, code.count("\n") + 1)
    return 0


def _as_python(line: str) -> str:
    """Empty unless it is IPython's own. Packages come from the environment, so no command runs."""
    if bare := _BARE_MAGIC.fullmatch(line):
        return f"{bare[1]}pass"
    if not (found := _MAGIC.fullmatch(line)):
        return ""
    indent, target, _, name, rest = found.groups("")
    if name in _RUNS_ITS_BODY and rest and not rest.startswith("-"):
        return f"{indent}{target}{rest}"
    if name == "cd":
        return f"{indent}__import__('os').chdir({rest.strip()!r})"
    if name == "env" and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", rest)):
        return f"{indent}import os; os.environ[{setting[1]!r}] = {setting[2]!r}"
    return f"{indent}{target}[]" if target else f"{indent}pass"
