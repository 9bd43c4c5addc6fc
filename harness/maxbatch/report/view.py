"""Arranges a run the way the page shows it."""

from collections import defaultdict
from dataclasses import dataclass

from maxbatch.report import charts
from maxbatch.report.findings import Told
from maxbatch.results.format import Cell, Environment, Outcome, Run, Trial


@dataclass(frozen=True)
class Entry:
    cell: Cell
    anchor: str
    colour: str
    told: list[Told]

    @property
    def last_failure(self) -> Trial | None:
        """The trial that shows why the cell goes no higher."""
        failures = [t for t in self.cell.trials if t.outcome is not Outcome.FIT]
        above = [trial for trial in failures if trial.size > (self.cell.max or 0)]
        return min(above, key=lambda trial: trial.size, default=None)


@dataclass(frozen=True)
class Row:
    model: str
    first: Cell
    entries: dict[str, Entry]  # by environment
    figures: list[charts.Figure]


@dataclass(frozen=True)
class Difference:
    name: str
    values: list[str]  # one for each environment


def rows(run: Run, told: list[Told]) -> list[Row]:
    judged = defaultdict(list)
    for each in told:
        judged[each.after.id].append(each)
    entries: dict[str, dict[str, Entry]] = defaultdict(dict)
    for number, cell in enumerate(run.cells, 1):
        row = entries[cell.model]
        row[cell.environment] = Entry(
            cell, f"cell-{number}", charts.colour(len(row)), judged[cell.id]
        )
    return [_row(model, row) for model, row in entries.items()]


def _row(model: str, entries: dict[str, Entry]) -> Row:
    cells = {name: entry.cell for name, entry in entries.items()}
    first = next(iter(cells.values()))
    return Row(model, first, entries, charts.figures(cells))


def differences(environments: dict[str, Environment]) -> list[Difference]:
    """What is not the same in all of them, with the frameworks first."""
    tables = [_contents(environment) for environment in environments.values()]
    names = sorted(
        {name for table in tables for name in table},
        key=lambda name: (not name.startswith(("Python", "tensorflow", "tf-", "keras", "$")), name),
    )
    every = (Difference(name, [table.get(name, "") for table in tables]) for name in names)
    return [difference for difference in every if len(set(difference.values)) > 1]


def _contents(environment: Environment) -> dict[str, str]:
    """A package from a source shows that source, since its version does not tell builds apart."""
    return {
        "Python": environment.python,
        **environment.packages,
        **environment.sources(),
        **{f"${name}": value or '""' for name, value in environment.variables.items()},
    }
