"""Where a finding belongs, and the links that open and search that tracker. Nothing is posted."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ConfigDict

from maxbatch.frameworks import family
from maxbatch.results.format import Change

# GitHub refuses an address of more than about 8,000 bytes, and a letter may take twelve.
MOST_IN_A_LINE = 60


class Field(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["line", "choice", "markdown", "code"]
    answer: str
    label: str
    id: str = ""


class Tracker(BaseModel):
    """As it stands, this is one that has no form."""

    model_config = ConfigDict(extra="forbid")

    label: str = ""
    repository: str = ""
    also: list[str] = []  # packages that live there, besides the one that it is named after
    form: str = ""
    wants_output_of: str = ""
    advice: str = ""
    fields: list[Field] = [Field(kind="markdown", answer="description", label="Description")]

    def asks_for(self, answer: str) -> bool:
        return any(field.answer == answer for field in self.fields)

    def new_issue(self, title: str, answers: Mapping[str, str]) -> str:
        lines = {f.id: answers[f.answer][:MOST_IN_A_LINE] for f in self.fields if f.id}
        return self._link("/new", {"template": self.form, "title": title, **lines})

    def search(self, words: str) -> str:
        """Among closed issues too."""
        return self._link("", {"q": f"is:issue {words[:MOST_IN_A_LINE]}"})

    def _link(self, page: str, values: Mapping[str, str]) -> str:
        query = urlencode({k: v for k, v in values.items() if v}, errors="replace", quote_via=quote)
        return f"https://github.com/{self.repository}/issues{page}?{query}"


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TRACKERS = {name: Tracker(**table) for name, table in _TABLES.items()}


def trackers_of(changes: Iterable[Change]) -> list[Tracker]:
    names = {family(each.name)[0] for each in changes if each.kind == "package"}
    return [tracker for name, tracker in TRACKERS.items() if names & {name, *tracker.also}]


def other_home(change: Change) -> str:
    """Where a change belongs that is in none of the trackers."""
    if change.kind == "code":
        return "The cause is in your own repository, so this is for its tracker and not upstream."
    if change.kind in ("variable", "switch"):
        return (
            "The cause is a setting of yours, and not a release. It is worth a report only if that "
            "setting should not cost so much, and then to the project that reads it."
        )
    if change.kind == "cuda" or change.name.startswith("nvidia-"):
        return (
            "The cause is one of NVIDIA's libraries, so this is for NVIDIA's developer support. "
            "The framework's maintainers may want it too, if their release asks for that version."
        )
    return f"The cause is {change.name}, so this is for that project's own tracker."
