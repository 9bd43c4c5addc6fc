"""Makes the public run from the private one. This is the only place that withholds anything.

Figures are copied. Text is copied only from a field that is named here, so a new field is private
until it is. Nothing is searched for and taken out, and no code is rewritten.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from maxbatch.environments.locked import CONTENT, local_path, parse_lock
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.matrix.expand import option_label
from maxbatch.matrix.specs import Matrix, ModelSpec
from maxbatch.paths import public_name
from maxbatch.results.format import PRIVATE, Change, Earlier, Environment, Record, Run, Script
from maxbatch.secrecy import looks_secret

# The fields that hold only maxbatch's own words, evidence that it recognises, names and versions.
OWN_WORDS = {
    "Run": "id maxbatch matrix matrix_id baseline layout planned task notes",
    "Machine": "processor system",
    "Gpu": "name capability driver",
    "Environment": "python packages framework commit switches preludes asked notes facts problem",
    "BudgetCheck": "meter result reason",
    "Cell": "id environment record model search model_hash device device_name meter imitates "
    "instructions reason measure outside_pool measurement_id batch_place",
    "Trial": "purpose message partner",
    "Allocation": "dtype",
    "OomDiagnosis": "cause op during map lines",
    "Need": "source",
    "Part": "kind role op layer",
    "Curve": "kind",
    "Growth": "name op kind role how",
    "AtOneSize": "reason",
    "Leak": "verdict memory",
    "Pile": "fate by name",
    "CellReference": "run cell",
    "Comparison": "metric reason accepted",
    "Gap": "cell reason baseline accepted",
    "Change": "kind name",
    "Window": "before after link",
    "Culprit": "direction skipped commit model metric notes",
    "Mark": "label side cell reason",
    "Timeline": "title",
    "Recovery": "cell",
    "Remedy": "name how numbers summary cell",
    "Tried": "name reason",
    "Nightly": "packages cell reason",
    "Snippet": "text setup printed",
    "Script": "after metric name text needs printed",
    "Trend": "cell metric",
    "TrendStep": "accepted",
}
USERS_WORDS = (
    "Environment.log",
    "Cell.command",
    "Cell.args",
    "Trial.log",
    "Culprit.subject",
    "Culprit.link",
)

MATRIX_FOLDER = "<matrix>"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|on|off|yes|no|", re.I)
_WITHHELD = re.compile(r"<secret>|<private( \d+)?>(/[^/]*)?")
_PATH = re.compile(r"/|~|<(?!matrix)\w+>/")  # runs of 0.2 have labels such as <cwd>
# A setting may have been taken from a variable, or be a name that the model chose.
_ALLOCATORS = "|".join(name for each in FRAMEWORKS.values() for name in each.allocator[1:])
_CALLS = r"(Functional|Sequential|Model)\.(__call__|fit|evaluate|predict|[a-z]+_on_batch)"
_SETTING = re.compile(rf"on|off|default|\d+ MiB|(mixed_)?b?float\d+|{_ALLOCATORS}|{_CALLS}")
_HOSTS = r"github\.com|gitlab\.com|files\.pythonhosted\.org|download\.pytorch\.org"
_PUBLIC_ADDRESS = re.compile(rf"(git\+)?(https://({_HOSTS})/|file://{MATRIX_FOLDER})[^?]*")
_UPSTREAM = ("https://github.com/keras-team/", "https://github.com/tensorflow/")

Kind = TypeVar("Kind", bound=Record)


class Exporter:
    """`with_source` adds the user's own text, which must have passed publish/scan.py."""

    def __init__(self, matrix: Matrix | None = None, *, with_source: bool = False) -> None:
        self.with_source = with_source
        self._folder = matrix.folder if matrix else Path("/nonexistent")
        self._models = matrix.models if matrix else {}
        self._labels = _labels([*self._models, *(matrix.environments if matrix else ())])
        self._withheld: dict[str, dict[str, str]] = defaultdict(dict)
        # The fields that are public in part.
        self._rules: dict[str, Callable[[Any], Any]] = {
            "Run.scripts": lambda run: [self.export(s) for s in run.scripts if self._shows(run, s)],
            "Run.with_source": lambda run: with_source,
            "Earlier.environments": self._earlier_environments,
            "Environment.variables": lambda env: self._values(env.variables),
            "Environment.lock": lambda env: self._lock(env.lock),
            "Environment.cuda": lambda env: {k: self._place(v) for k, v in env.cuda.items()},
            "Cell.params": lambda cell: self._values(cell.params, self._models.get(cell.model)),
            "Cell.command": lambda cell: cell.command and [PRIVATE],
            "Cell.libraries": lambda cell: sorted({Path(path).name for path in cell.libraries}),
            "Cell.settings": lambda cell: {
                k: v if _SETTING.fullmatch(str(v)) else self._withhold(k, v)
                for k, v in cell.settings.items()
            },
            "Change.before": lambda change: self._changed(change, change.before),
            "Change.after": lambda change: self._changed(change, change.after),
            "Culprit.link": lambda found: found.link if found.link.startswith(_UPSTREAM) else "",
        }

    def export(self, record: Kind) -> Kind:
        kind, fields = type(record).__name__, {}
        named = " ".join(OWN_WORDS.get(each.__name__, "") for each in type(record).mro()).split()
        for name, value in record:
            if name in named or (self.with_source and f"{kind}.{name}" in USERS_WORDS):
                fields[name] = value
            elif rule := self._rules.get(f"{kind}.{name}"):
                fields[name] = rule(record)
            elif _is_figures(value):
                fields[name] = self._copy(value)
        return type(record).model_construct(**fields)

    def allows_script(self, model: ModelSpec) -> bool:
        """A script holds its model's source and all its parameters."""
        is_public = model.is_shipped and self._values(model.params, model) == model.params
        return self.with_source or is_public

    def _shows(self, run: Run, script: Script) -> bool:
        cells = (cell for cell in run.cells if cell.id in (script.after, script.before.cell))
        return all(self.allows_script(self._models[cell.model]) for cell in cells)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self.export(value)
        if isinstance(value, dict):
            return {key: self._copy(item) for key, item in value.items()}
        return [self._copy(item) for item in value] if isinstance(value, list) else value

    def _earlier_environments(self, part: Earlier) -> dict[str, Environment]:
        """In a run of 0.2, a problem is all that the installer said."""
        self._labels += _labels([*part.environments, *(cell.model for cell in part.cells)])
        records = {name: self.export(record) for name, record in part.environments.items()}
        for record in records.values():
            record.problem = record.problem and "It was unavailable."
        return records

    def _values(self, values: dict[str, Any], model: ModelSpec | None = None) -> dict[str, Any]:
        """Of variables or parameters. A word that is in a shipped model's source is no secret."""
        source = model.file.read_text() if model and model.file and model.is_shipped else ""
        return {name: self._value(name, value, source) for name, value in values.items()}

    def _value(self, name: str, value: Any, source: str = "") -> Any:
        if looks_secret(name):
            return self._withhold(name, value)
        if value is None or isinstance(value, int | float) or _NUMBER.fullmatch(str(value)):
            return value
        if isinstance(value, str):
            label = option_label(value.removeprefix(MATRIX_FOLDER))
            is_listed = f",{name}={label}," in self._labels and "://" not in value
            is_public = self.with_source or is_listed or f'"{value}"' in source
            return self._place(value) if is_public else self._withhold(name, value)
        if f",{name}={option_label(value)}," in self._labels:
            return value
        if isinstance(value, list):
            return [self._value(name, item, source) for item in value]
        if isinstance(value, dict) and all(re.fullmatch(r"[\w.-]+", str(key)) for key in value):
            return {key: self._value(str(key), item, source) for key, item in value.items()}
        return self._withhold(name, value)

    def _withhold(self, name: str, value: Any) -> str:
        """Values that differ get different numbers. One that was withheld before stays as it is."""
        if _WITHHELD.fullmatch(str(value)):
            return str(value)
        seen = self._withheld[name]
        return seen.setdefault(repr(value), f"<private {len(seen) + 1}>" if seen else PRIVATE)

    def _place(self, text: str) -> str:
        if not _PATH.match(text):
            return text
        name = public_name(Path(text), self._folder)
        is_inside = (self._folder / name).resolve() == Path(text).resolve()
        return f"{MATRIX_FOLDER if is_inside else PRIVATE}/{name}"

    def _address(self, address: str) -> str:
        if not address or _PUBLIC_ADDRESS.fullmatch(address):
            return address
        if path := local_path(url := address.removeprefix("git+"), self._folder):
            return f"{address.removesuffix(url)}file://{quote(self._place(str(path)), '/<>@')}"
        return f"{PRIVATE}/{Path(urlsplit(address).path).name}"

    def _lock(self, lock: str) -> str:
        """Without its options, which can name an index and its login."""
        lines = []
        for each in (each for each in parse_lock(lock) if each.address or each.name):
            line = each.line.removesuffix(each.address) + self._address(each.address)
            lines.append(f"{line}{each.content and CONTENT}{each.content}\n")
        return "".join(lines)

    def _changed(self, change: Change, value: str | None) -> Any:
        if value is None or change.kind == "variable":
            return value and self._value(change.name, value)
        address, mark, content = value.partition(CONTENT)
        is_address = change.kind == "package" and "/" in address
        return (self._address if is_address else self._place)(address) + mark + content


def _labels(names: Iterable[str]) -> str:
    """What a list varies is public, since it is in the names of the cells."""
    return "".join(f",{name.partition('[')[2][:-1]}," for name in names)


def _is_figures(value: Any) -> bool:
    """Whether it holds no text of its own. Each record in it is looked at in turn."""
    if isinstance(value, dict):
        return all(isinstance(item, Record) for item in value.values())
    if isinstance(value, list | tuple):
        return all(isinstance(item, int | float | Record) for item in value)
    return value is None or isinstance(value, int | float | datetime | Enum | Record)
