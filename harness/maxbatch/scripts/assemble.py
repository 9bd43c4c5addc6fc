"""Puts a script together from the worker's own definitions, so that it runs what a trial ran."""

import ast
import functools
import shlex
import textwrap
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from maxbatch import paths
from maxbatch.environments import pytorch
from maxbatch.environments.locked import parse_lock
from maxbatch.frameworks import FRAMEWORKS, framework_named
from maxbatch.oom.signatures import SIGNATURES
from maxbatch.results.format import Environment
from maxbatch.results.store import SCRIPT_MARK
from maxbatch.worker.protocol import Request

# Each needs only those before it.
_BASICS = "protocol", "floor", "process", "tree_memory", "turns", "cuda", "framework"
_FILES = "patching", "view", "landlock", "writes"
_SCRIPTS = "script_steps", "script_calls", "script_keras", "script"
_MODULES = *_BASICS, *FRAMEWORKS, "loops", "model", *_FILES, *_SCRIPTS, "standalone"


@dataclass(frozen=True)
class ScriptSide:
    environment: Environment  # as it is published
    request: Request
    variables: Mapping[str, str]
    resident_limit: int | None
    cuda_homes: list[str]


def assemble(name: str, comments: list[str], source: str, sides: Mapping[str, ScriptSide]) -> str:
    """`source` is a shipped model's. Every value is written as a Python literal."""
    after = sides["after"]
    files = {
        k: v for k, v in after.request.files.items() if sides["before"].request.files.get(k) == v
    }
    run = _run(list(sides.values()), source)
    shared = {
        k: v for k, v in sides["before"].variables.items() if (k, v) in after.variables.items()
    }
    ending = [
        _listed("VARIABLES = {}", (f"{name!r}: {value!r}" for name, value in shared.items())),
        _listed(
            "SIDES = {}", (f"{k!r}: {_side(side, shared, files)}" for k, side in sides.items())
        ),
        _listed("OOM_SIGNS = []", (repr(each.words) for each in SIGNATURES)),
        "SETUP = "
        + _literal("\n".join(setup_lines(k, side.environment) for k, side in sides.items())),
        f'if __name__ == "__main__":\n    reproduce(SETUP, SIDES, {run}, OOM_SIGNS)',
    ]
    imports, definitions = _needed_by("\n".join(ending))
    header = [
        f"#!/usr/bin/env python3\n{SCRIPT_MARK}\n#",
        *map(_comment, comments),
        f"#\n#   python3 {name} setup | sh -e    # builds both environments, with uv",
        *(f"#   {label}/bin/python {name} {label}" for label in sides),
        *imports,
    ]
    model = [f"MODEL = {_literal(source)}"] if source else []
    model += (
        [f"FILES = {_files(files)}"] if any(side.request.files for side in sides.values()) else []
    )
    return "\n\n\n".join(["\n".join(header), *model, *definitions, *ending]) + "\n"


def _run(sides: list[ScriptSide], source: str) -> str:
    """Two refs may have a script on one side, and a `build` on the other."""
    requests, request = [each.request for each in sides], sides[-1].request
    send = "watching_children(side, report)" if sides[-1].resident_limit else "lambda event: None"
    packages = {name: "1" for each in sides for name in each.environment.packages}
    libraries = [name for name, each in FRAMEWORKS.items() if each.version_in(packages)]
    libraries += ["keras"] * ("tensorflow" in libraries or any("keras" in x for x in packages))
    followers = ", ".join(f"follow_{name}" for name in libraries)
    side = "with_files(side)" if request.files else "side"
    text = "MODEL" if source else "side.request.files[side.request.model]"
    model = f"reproduce_model({side}, {text}, {request.loop}, {send})"
    script = f"reproduce_script(side, {request.loop}, {send}, [{followers}], report)"
    if request.command:
        return f"lambda side, report: reproduce_command({side})"
    kinds = {bool(each.script) for each in requests}
    call = f"{script} if side.request.script else {model}" if len(kinds) > 1 else ""
    return f"lambda side, report: {call or (script if request.script else model)}"


def _files(files: Mapping[str, str]) -> str:
    """Exact, since a script's edits go by position."""
    rows = "".join(f"{name!r}: {_exact_literal(text)},\n" for name, text in files.items())
    return f"{{\n{rows}}}"


def _exact_literal(text: str) -> str:
    readable = f"{_literal(text)}[1:]"
    is_exact = readable.startswith("r") and ast.literal_eval(readable[:-4]) == f"\n{text}"
    return readable if is_exact else _quoted_lines(text)


def _quoted_lines(text: str) -> str:
    lines = "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True))
    return f"(\n{lines}    ''\n)"


def _listed(empty: str, items: Iterable[str]) -> str:
    """Puts them between the brackets that `empty` ends with, one to a line."""
    rows = textwrap.indent("".join(f"{item},\n" for item in items), "    ")
    return f"{empty[:-1]}\n{rows}{empty[-1]}"


def _names_in(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, use)}


@functools.cache
def _statements() -> list[tuple[ast.stmt, str]]:
    """The worker's top-level statements, each with its text and the comments above it."""
    found = []
    for module in _MODULES:
        # A script sends its events nowhere, so its reader is spared their types.
        text = (paths.WORKER / f"{module}.py").read_text().replace("[Event]", "[Any]")
        lines, start = text.splitlines(), 0
        for node in ast.parse(text).body:
            found.append((node, "\n".join(lines[start : node.end_lineno]).strip()))
            start = node.end_lineno or start
    return found


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return _names_in(node, ast.Store) if isinstance(node, ast.Assign | ast.AnnAssign) else set()


def _needed_by(code: str) -> tuple[list[str], list[str]]:
    """The imports and the definitions."""
    wanted = _names_in(ast.parse(code), ast.Load)
    taken: set[ast.stmt] = set()
    while new := {node for node, _ in _statements() if _defined_by(node) & wanted} - taken:
        taken |= new
        wanted.update(*(_names_in(node, ast.Load) - _names_in(node, ast.Store) for node in new))
    nodes = [node for node, _ in _statements()]
    modules = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    imports = [f"import {name}" for name in sorted(modules) if name.partition(".")[0] in wanted]
    imports.append(f"from typing import {', '.join(sorted(wanted & set(typing.__all__)))}")
    return imports, [text for node, text in _statements() if node in taken]


def _side(side: ScriptSide, shared: Mapping[str, str], files: Mapping[str, str]) -> str:
    given = side.request._replace(files={})._asdict().items()
    fields = ", ".join(f"{k}={v!r}" for k, v in given if v != Request._field_defaults[k])
    if side.request.files:
        differing = {k: v for k, v in side.request.files.items() if k not in files}
        own_files = "".join(f", {k!r}: {v!r}" for k, v in differing.items())
        fields += f", files={{**FILES{own_files}}}"
    framework = type(framework_named(None if side.request.command else side.request.framework))
    own = "".join(f", {k!r}: {v!r}" for k, v in side.variables.items() if k not in shared)
    parts = f"Request({fields})", framework.__name__, f"{{**VARIABLES{own}}}"
    named = f"resident_limit={side.resident_limit}", f"cuda_homes={side.cuda_homes!r}"
    return _listed("Side()", [*parts, *named])


def _comment(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, 98, initial_indent="# ", subsequent_indent="# ")


def _literal(text: str) -> str:
    """Readable where a raw string can hold it."""
    if all(letter.isprintable() or letter in "\n\t" for letter in text):
        for quotes in ("'''", '"""'):
            if quotes not in text and not text.rstrip().endswith("\\"):
                return f"r{quotes}\n{text.rstrip()}\n{quotes}"
    return _quoted_lines(text)


def setup_lines(side: str, environment: Environment) -> str:
    lock = [package.line for package in parse_lock(environment.lock)]
    words = [word for line in lock for word in line.split(" ", 1 if line[:3] == "-e " else 0)]
    minor = ".".join(environment.python.split(".")[:2])
    lines = [f"uv venv --no-project --python {shlex.quote(minor)} {side}"]
    if words:
        rows = (shlex.join(words[i : i + 3]) for i in range(0, len(words), 3))
        links = [f"--find-links {shlex.quote(page)}" for page in pytorch.pages(lock)]
        lines.append(" \\\n  ".join([f"uv pip install --python {side} --no-deps", *links, *rows]))
    if "nvidia-cuda-nvrtc-cu11" in environment.packages:
        folder = f"{side}/lib/python{minor}/site-packages/nvidia/cuda_nvrtc/lib"
        lines.append(f"ln -s libnvrtc.so.11.2 {shlex.quote(folder)}/libnvrtc.so")
    if conda := shlex.split(environment.cuda.get("conda", "")):
        lines.append(f"micromamba create -y -c conda-forge -p ./{side}/cuda {shlex.join(conda)}")
        lines.append(f"mkdir -p {side}/cuda/nvvm && ln -s ../lib {side}/cuda/nvvm/libdevice")
    return "\n".join(lines)
