"""Makes the public run from the private one. This is the only place that withholds anything.

Figures are copied. Text is copied only from a field that is named here, so a new field is private
until it is. Nothing is searched for and taken out, and no code is rewritten.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from maxbatch.environments.locked import CONTENT, local_path, parse_lock
from maxbatch.matrix.expand import option_label
from maxbatch.matrix.specs import Matrix, ModelSpec
from maxbatch.paths import public_name
from maxbatch.results.format import PRIVATE, Cell, Change, Culprit, Record, Run, Script, is_withheld
from maxbatch.secrecy import looks_secret

# The fields that hold only maxbatch's own words, evidence that it recognises, names and versions.
_OWN_WORDS = frozenset(
    """id maxbatch matrix matrix_id baseline layout planned task notes processor system name
    capability driver python packages framework switches asked facts problem meter result reason
    message purpose outcome partner dtype cause op during map lines verdict memory environment
    record model search model_hash device device_name imitates settings status outside_pool
    measure measurement_id run cell metric before after accepted kind direction skipped commit link
    label side title text needs printed""".split()  # noqa: SIM905
)
_USERS_WORDS = frozenset({"log", "subject"})
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|on|off|yes|no|", re.I)
_PUBLIC_ADDRESS = re.compile(
    r"(git\+)?https://(github\.com|gitlab\.com|files\.pythonhosted\.org|download\.pytorch\.org)/[^?]*"
)
_UPSTREAM = ("https://github.com/keras-team/", "https://github.com/tensorflow/")
MATRIX_FOLDER = "<matrix>"

Kind = TypeVar("Kind", bound=Record)


class Exporter:
    """`with_source` adds the user's own text, which must have passed publish/scan.py."""

    def __init__(self, matrix: Matrix | None = None, *, with_source: bool = False) -> None:
        self.with_source = with_source
        self._folder = matrix.folder if matrix else Path("/nonexistent")
        self._models = matrix.models if matrix else {}
        self._withheld: dict[str, dict[str, str]] = defaultdict(dict)
        # What a list varies is in the names of the cells.
        names = [*self._models, *(matrix.environments if matrix else ())]
        self._labels = "".join(f",{name.partition('[')[2][:-1]}," for name in names if "[" in name)
        self._rules: dict[str, Callable[[Any], Any]] = {
            "variables": lambda env: {k: self.value(k, v) for k, v in env.variables.items()},
            "lock": lambda env: self._lock(env.lock),
            "cuda": lambda env: {k: self._place(v) for k, v in env.cuda.items()},
            "params": self._params,
            "command": lambda cell: cell.command if with_source else cell.command and [PRIVATE],
            "libraries": lambda cell: sorted({Path(path).name for path in cell.libraries}),
            "scripts": lambda run: [each for each in run.scripts if self._offers(run, each)],
            "with_source": lambda run: with_source,
        }

    def export(self, record: Kind) -> Kind:
        fields = {}
        for name, value in record:
            if name in self._rules:
                fields[name] = self._rules[name](record)
            elif isinstance(record, Change) and name in ("before", "after"):
                fields[name] = value and self._changed(record, value)
            elif isinstance(record, Culprit) and name == "link":
                fields[name] = value if self.with_source or value.startswith(_UPSTREAM) else ""
            elif _is_figures(value):
                fields[name] = self._copy(value)
            elif name in _OWN_WORDS or (self.with_source and name in _USERS_WORDS):
                fields[name] = value
        return type(record).model_construct(**fields)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self.export(value)
        if isinstance(value, dict):
            return {key: self._copy(item) for key, item in value.items()}
        return [self._copy(item) for item in value] if isinstance(value, list) else value

    def value(self, name: str, value: Any, known_words: str = "") -> Any:
        """Of a variable or a parameter. Withheld values that differ get different numbers."""
        if is_withheld(value) and isinstance(value, str):
            return value
        if not looks_secret(name):
            if isinstance(value, dict):
                return {key: self.value(key, item) for key, item in value.items()}
            if not isinstance(value, str | list) or _NUMBER.fullmatch(str(value)):
                return value
            is_listed = f",{name}={option_label(value)}," in self._labels
            if isinstance(value, list):
                return value if is_listed else [self.value(name, x, known_words) for x in value]
            is_path = value.startswith(("/", "~", MATRIX_FOLDER))
            if (
                self.with_source
                or (is_listed and "://" not in value)
                or f'"{value}"' in known_words
            ):
                return self._place(value) if is_path else value
        seen = self._withheld[name]
        return seen.setdefault(repr(value), f"<private {len(seen) + 1}>" if seen else PRIVATE)

    def allows_script(self, model: ModelSpec) -> bool:
        """A script holds its model's source and all its parameters."""
        return self.with_source or (
            model.is_shipped and self._public_params(model, model.params) == model.params
        )

    def _offers(self, run: Run, script: Script) -> bool:
        cells = (cell for cell in run.cells if cell.id in (script.after, script.before.cell))
        return all(self.allows_script(self._models[cell.model]) for cell in cells)

    def _params(self, cell: Cell) -> dict[str, Any]:
        return self._public_params(self._models.get(cell.model), cell.params)

    def _public_params(self, model: ModelSpec | None, params: dict[str, Any]) -> dict[str, Any]:
        """A word that stands in a shipped model's source is no secret."""
        source = model.file.read_text() if model and model.file and model.is_shipped else ""
        return {name: self.value(name, value, source) for name, value in params.items()}

    def _place(self, text: str) -> str:
        if not text.startswith(("/", "~")):
            return text
        name = public_name(Path(text), self._folder)
        is_inside = (self._folder / name).resolve() == Path(text).resolve()
        return f"{MATRIX_FOLDER if is_inside else PRIVATE}/{name}"

    def _address(self, address: str) -> str:
        if _PUBLIC_ADDRESS.fullmatch(address) or f"://{MATRIX_FOLDER}" in address:
            return address
        scheme, _, rest = address.partition("file://")
        if rest.startswith("/") and (path := local_path(f"file://{rest}", self._folder)):
            return f"{scheme}file://{self._place(str(path))}"
        path_part = re.fullmatch(r"(?:[^/]*//[^/]*)?([^?#]*).*", address, re.S)
        return f"{PRIVATE}/{Path(path_part[1]).name if path_part else ''}"

    def _lock(self, lock: str) -> str:
        lines = []
        for package in parse_lock(lock):
            line = package.line
            if package.address:
                line = line.removesuffix(package.address) + self._address(package.address)
            if package.address or package.name:
                lines.append(f"{line}{CONTENT + package.content if package.content else ''}\n")
        return "".join(lines)

    def _changed(self, change: Change, value: str) -> Any:
        if change.kind == "variable":
            return self.value(change.name, value)
        address, mark, content = value.partition(CONTENT)
        return self._address(address) + mark + content if "://" in value else self._place(value)


def _is_figures(value: Any) -> bool:
    """Whether it holds no text of its own. Each record in it is looked at in turn."""
    if isinstance(value, dict):
        return all(isinstance(item, Record) for item in value.values())
    if isinstance(value, list | tuple):
        return all(isinstance(item, int | float | Record) for item in value)
    return value is None or isinstance(value, int | float | datetime | Record)
