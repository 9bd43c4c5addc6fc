"""From the dependency file that someone has to requirements that install here."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

NAMES = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))


def is_among(table: str, name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in NAMES[table])


@dataclass
class Declared:
    """What a file asks for, as lines of a requirements file."""

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    python: str = ""  # a specifier
    cuda: dict[str, str] = field(default_factory=dict)  # the keys `cuda` and `cudnn`
    is_conda: bool = False  # it came from there, so the index need not have its names or versions
    for_uv: Path | None = None  # a file that uv reads itself. `lines` then only describe it
    # The packages that were changed or left out, under the words for what was done.
    changes: dict[str, list[str]] = field(default_factory=dict)

    def note(self, what: str, package: str) -> None:
        if package not in self.changes.setdefault(what, []):
            self.changes[what].append(package)

    def notes(self) -> list[str]:
        return [f"{what}: {', '.join(names)}." for what, names in self.changes.items()]
