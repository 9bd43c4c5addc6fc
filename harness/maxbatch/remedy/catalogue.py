"""The entries of catalogue.toml, and the facts of a cell that decide which of them apply."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict

from maxbatch.results.format import Cell, Environment, Numbers

# The share of the peak from which a kind of memory is worth a trial.
LEAST_SHARE = 0.05
# The pool is in pieces where it runs out under this share of the size that the need allows.
FRAGMENTED = 0.95
_OF_PROFILES = {
    "eager layers",
    "activations kept for gradients",
    "workspace at the peak",
    "fragments",
}


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    summary: str
    source: str
    numbers: Numbers
    when: list[str] = []
    requires: list[str] = []
    variables: dict[str, str] = {}
    options: list[str] = [""]
    python: str = ""
    packages: Literal["release", "tf-keras"] | None = None
    check: str = ""
    shows: dict[str, str] = {}
    group: str = ""


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
CATALOGUE = [Entry(**row) for row in _TABLE["remedies"]]


def _profile_facts(cell: Cell) -> set[str]:
    """Without a profile that names layers, nothing is ruled out."""
    if not (cell.use and cell.need):
        return _OF_PROFILES
    size, parts = cell.use.size, cell.use.at_peak
    least = LEAST_SHARE * sum(part.at(size) for part in parts)

    activations = sum(part.at(size) for part in parts if part.role == "activations")
    # A card frees scratch space after the op has ended, so it may pass for a convolution's result.
    scratch = sum(p.at(size) for p in parts if p.role == "workspace" or "conv" in p.op.lower())

    recorded = [trial.profile.recorded for trial in cell.trials if trial.profile]
    sites = {r.sites[b.site] for r in recorded for b in r.blocks if b.start > r.steps[-1]}
    has_gradients = any(part.role == "gradients" for part in cell.use.in_step)
    holds = {
        # In a graph, an op's name has its scopes too.
        "eager layers": any(s.layer and s.op == s.name and not s.phase for s in sites),
        "activations kept for gradients": has_gradients and activations >= least,
        "workspace at the peak": scratch >= least,
        "fragments": (cell.first_oom or size) < FRAGMENTED * size,
    }
    return {fact for fact in _OF_PROFILES if holds[fact]}


def facts_of(cell: Cell, environment: Environment) -> set[str]:
    facts = {cell.device, environment.framework or "", *_profile_facts(cell)}
    facts |= {f"{name} {value}" for name, value in (environment.facts | cell.settings).items()}
    facts |= {f"${name} {str(value).lower()}" for name, value in environment.variables.items()}
    if not cell.command:
        facts.add("a Python model")
    if cell.device == "gpu" or cell.meter == "process":
        facts.add("a meter that sees XLA")
    return facts


def applicable(cell: Cell, environment: Environment, imported: Collection[str]) -> list[Entry]:
    """With nothing `imported` known, every package may be."""
    facts = facts_of(cell, environment)
    used = {k: v for k, v in environment.packages.items() if k in imported or not imported}

    def has(wanted: Requirement) -> bool:
        return wanted.name in used and wanted.specifier.contains(used[wanted.name], True)

    return [
        entry
        for entry in CATALOGUE
        if facts.issuperset(entry.when) and all(has(Requirement(x)) for x in entry.requires)
    ]
