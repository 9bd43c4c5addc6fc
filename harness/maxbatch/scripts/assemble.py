"""Puts a script together from the worker's own definitions, so that it runs what a trial ran."""

import ast
import functools
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from maxbatch import paths
from maxbatch.environments.locked import parse_lock
from maxbatch.frameworks import FRAMEWORKS, framework_named
from maxbatch.oom.signatures import SIGNATURES
from maxbatch.results.format import Environment
from maxbatch.results.store import SCRIPT_MARK
from maxbatch.worker.protocol import Request

# Each needs only those before it.
_MODULES = "protocol", "floor", "process", "turns", "framework", *FRAMEWORKS, "loops", "standalone"


@dataclass(frozen=True)
class ScriptSide:
    environment: Environment  # as it is published
    request: Request
    variables: Mapping[str, str]
    resident_limit: int | None


def assemble(name: str, comments: list[str], source: str, sides: Mapping[str, ScriptSide]) -> str:
    """`source` is the model's, if it has any. Every value is written as a Python literal."""
    request = sides["after"].request
    run = f"lambda side: reproduce_model(side, MODEL, {request.loop})"
    run = "reproduce_command" if request.command else run
    ending = "\n".join(
        [
            "SIDES = {",
            *(f"    {label!r}: {_side(side)}," for label, side in sides.items()),
            "}\nOOM_SIGNS = [",
            *(f"    {each.pattern.pattern!r}," for each in SIGNATURES),
            ']\n\nif __name__ == "__main__":',
            f"    reproduce(SETUP, SIDES, {run}, OOM_SIGNS)",
        ]
    )
    imports, definitions = _needed_by(ending)
    header = [
        f"#!/usr/bin/env python3\n{SCRIPT_MARK}\n#",
        *map(_comment, comments),
        f"#\n#   python3 {name} setup | sh -e    # builds both environments, with uv",
        *(f"#   {label}/bin/python {name} {label}" for label in sides),
        *imports,
    ]
    setup = "\n".join(_setup(label, side.environment) for label, side in sides.items())
    data = f"SETUP = {_literal(setup)}" + (
        "" if request.command else f"\nMODEL = {_literal(source)}"
    )
    return "\n\n\n".join(["\n".join(header), data, *definitions, ending]) + "\n"


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


@functools.cache
def _statements() -> list[tuple[ast.stmt, str]]:
    """The worker's top-level statements, each with its text and the comments above it."""
    found = []
    for module in _MODULES:
        text = (paths.WORKER / f"{module}.py").read_text()
        lines, start = text.splitlines(), 0
        for node in ast.parse(text).body:
            found.append((node, "\n".join(lines[start : node.end_lineno]).strip()))
            start = node.end_lineno or start
    return found


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return _names_in(ast.Tuple(node.targets)) if isinstance(node, ast.Assign) else set()


def _needed_by(code: str) -> tuple[list[str], list[str]]:
    """The imports and the definitions."""
    wanted = _names_in(ast.parse(code))
    taken: set[ast.stmt] = set()
    while new := {node for node, _ in _statements() if _defined_by(node) & wanted} - taken:
        taken |= new
        wanted = wanted.union(*map(_names_in, new))
    definitions = [text for node, text in _statements() if node in taken]
    imports = sorted(set(_imports(wanted)), key=lambda line: (line.startswith("from"), line))
    return imports, definitions


def _imports(wanted: set[str]) -> Iterator[str]:
    typing: set[str] = set()
    for node, _ in _statements():
        if isinstance(node, ast.Import) and node.names[0].name.partition(".")[0] in wanted:
            yield ast.unparse(node)
        elif isinstance(node, ast.ImportFrom) and node.module == "typing":
            typing |= {each.name for each in node.names} & wanted
    yield f"from typing import {', '.join(sorted(typing))}"


def _side(side: ScriptSide) -> str:
    given = side.request._replace(model=None)._asdict().items()
    fields = ", ".join(f"{k}={v!r}" for k, v in given if v != Request._field_defaults[k])
    framework = type(framework_named(None if side.request.command else side.request.framework))
    parts = f"Request({fields})", framework.__name__, dict(side.variables), side.resident_limit
    return "Side(\n" + "".join(f"        {part},\n" for part in parts) + "    )"


def _comment(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, 98, initial_indent="# ", subsequent_indent="# ")


def _literal(text: str) -> str:
    """Readable where a raw string can hold it."""
    if all(letter.isprintable() or letter in "\n\t" for letter in text):
        for quotes in ("'''", '"""'):
            if quotes not in text and not text.rstrip().endswith("\\"):
                return f"r{quotes}\n{text.rstrip()}\n{quotes}"
    lines = "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True))
    return f"(\n{lines}    ''\n)"


def _setup(side: str, environment: Environment) -> str:
    lock = [package.line for package in parse_lock(environment.lock)]
    words = [word for line in lock for word in line.split(" ", 1 if line[:3] == "-e " else 0)]
    minor = ".".join(environment.python.split(".")[:2])
    lines = [f"uv venv --no-project --python {shlex.quote(minor)} {side}"]
    if words:
        rows = (shlex.join(words[i : i + 3]) for i in range(0, len(words), 3))
        lines.append(" \\\n  ".join([f"uv pip install --python {side} --no-deps", *rows]))
    if "nvidia-cuda-nvrtc-cu11" in environment.packages:
        folder = f"{side}/lib/python{minor}/site-packages/nvidia/cuda_nvrtc/lib"
        lines.append(f"ln -s libnvrtc.so.11.2 {shlex.quote(folder)}/libnvrtc.so")
    if conda := shlex.split(environment.cuda.get("conda", "")):
        lines.append(f"micromamba create -y -c conda-forge -p ./{side}/cuda {shlex.join(conda)}")
    return "\n".join(lines)
