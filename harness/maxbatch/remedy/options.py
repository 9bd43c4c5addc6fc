"""From entries of the catalogue to the environment that tries them, and the lines that give it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from string import Template
from typing import get_args

from maxbatch.culprit.candidates import Candidates
from maxbatch.environments import pytorch
from maxbatch.environments.locked import LockedPackage
from maxbatch.frameworks import tf_keras
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.remedy.catalogue import CATALOGUE, Entry
from maxbatch.results.format import Numbers
from maxbatch.trial.variables import SEPARATORS, merged
from maxbatch.worker.protocol import Prelude


@dataclass(frozen=True, eq=False)
class Option:
    """One remedy, or several together."""

    name: str
    entries: tuple[Entry, ...]
    lock: tuple[str, ...] | None = None  # where it installs anything
    variables: dict[str, str] = field(default_factory=dict)
    preludes: tuple[Prelude, ...] = ()

    @property
    def numbers(self) -> Numbers:
        return max((entry.numbers for entry in self.entries), key=get_args(Numbers).index)

    @property
    def shows(self) -> dict[str, str]:
        """The settings that its trials record if it took effect."""
        checked = {each.name: "on" for each in self.preludes if each.check}
        return checked | {k: v for entry in self.entries for k, v in entry.shows.items()}

    def goes_with(self, other: "Option") -> bool:
        mine, theirs = ({e.group or e.name for e in each.entries} for each in (self, other))
        return not mine & theirs

    def joined(self, other: "Option") -> "Option":
        """In the catalogue's order, so that Keras is chosen before anything changes it."""
        order = [entry.name for entry in CATALOGUE]
        return Option(
            f"{self.name} + {other.name}",
            self.entries + other.entries,
            self.lock or other.lock,
            merged(self.variables, other.variables),
            tuple(sorted(self.preludes + other.preludes, key=lambda each: order.index(each.name))),
        )

    def environment(self, start: EnvironmentSpec, candidates: Candidates) -> EnvironmentSpec:
        spec = replace(candidates.base(start).spec, lock=self.lock) if self.lock else start
        groups = [entry.group for entry in self.entries]
        spec = replace(
            spec,
            variables=merged(start.variables, self.variables),
            switches={key: value for key, value in start.switches.items() if key not in groups},
            preludes=self.preludes,
        )
        return candidates.named(spec, f"{start.name} with {self.name}")

    def how(self, installed: Sequence[str]) -> str:
        """`installed` has the lines of the lock that it starts from."""
        new = [x for x in self.lock or () if x not in installed and LockedPackage.parse(x).version]
        links = [f"--find-links={page}" for page in pytorch.pages(new)]
        shell = [shlex.join(["pip", "install", "--no-deps", *links, *new])] if new else []
        for name, value in self.variables.items():
            kept = f'"${name}{SEPARATORS[name]}"' if name in SEPARATORS else ""
            shell.append(f"export {name}={kept}{shlex.quote(value)}")
        python = [each.code.strip() for each in self.preludes]
        parts = ("# In the shell:", shell), ("# At the top of your program:", python)
        return "\n".join(line for title, lines in parts if lines for line in (title, *lines))


def options_of(entry: Entry, framework: str | None) -> Iterator[Option]:
    """Of one that installs nothing: one for each of its values."""
    line = "from tensorflow import keras" if framework == "tensorflow" else "import keras"
    code = Template(entry.python).substitute(import_keras=line)
    preludes = (Prelude(entry.name, code, entry.check),) if code else ()
    for value in entry.options:
        variables = {k: Template(v).substitute(option=value) for k, v in entry.variables.items()}
        yield Option(f"{entry.name} {value}".strip(), (entry,), None, variables, preludes)


def with_tf_keras(entry: Entry, start: EnvironmentSpec, candidates: Candidates) -> Option:
    """Raises UnavailableError."""
    lock = candidates.base(start).with_tf_keras().lock
    return Option(entry.name, (entry,), lock, tf_keras.VARIABLES, (tf_keras.PRELUDE,))
