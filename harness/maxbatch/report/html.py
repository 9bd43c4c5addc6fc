"""Arranges a run for the page, and renders it: one file, with no script and nothing to fetch."""

import base64
from collections import defaultdict
from dataclasses import dataclass

from maxbatch.report import charts, findings
from maxbatch.report.findings import ComparisonView
from maxbatch.report.templating import fill
from maxbatch.results.differences import contents, rank
from maxbatch.results.format import Cell, Environment, Run, Status, Trend
from maxbatch.results.store import embed


@dataclass(frozen=True)
class Entry:
    cell: Cell
    anchor: str
    colour: str
    views: list[ComparisonView]
    trends: list[Trend]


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


def by_cell(views: list[ComparisonView]) -> dict[str, list[ComparisonView]]:
    judged = defaultdict(list)
    for each in views:
        judged[each.after.id].append(each)
    return judged


def groups(run: Run, changes: list[ComparisonView]) -> dict[str, list[tuple[int, ComparisonView]]]:
    """The findings under their headings, each with its number."""
    found = defaultdict(list)
    for number, each in enumerate(changes, 1):
        title = "New since the baseline" if run.has_history else "Findings"
        if run.has_history and not each.old.is_from_earlier_run:
            title = "Between environments (these do not gate)"
        elif each.known_label:
            title = "Known regressions"
        found[title].append((number, each))
    return found


def columns(run: Run) -> dict[str, Environment]:
    stand_ins = {cell.record for cell in run.cells}
    return {name: record for name, record in run.environments.items() if name not in stand_ins}


def rows(run: Run, views: list[ComparisonView]) -> list[Row]:
    judged, trends = by_cell(views), defaultdict(list)
    for trend in run.trends:
        trends[trend.cell].append(trend)
    entries: dict[str, dict[str, Entry]] = defaultdict(dict)
    for number, cell in enumerate(run.cells, 1):
        row = entries[cell.model]
        if (
            cell.status is not Status.UNFINISHED or not run.task
        ):  # a bisection's are on its timeline
            colour = charts.colour(len(row))
            row[cell.environment] = Entry(
                cell, f"cell-{number}", colour, judged[cell.id], trends[cell.id]
            )
    return [_row(model, row) for model, row in entries.items() if row]


def _row(model: str, entries: dict[str, Entry]) -> Row:
    cells = {name: entry.cell for name, entry in entries.items()}
    courses = charts.trends(
        [entry.trends for entry in entries.values()], next(iter(cells.values()))
    )
    return Row(model, next(iter(cells.values())), entries, [*courses, *charts.figures(cells)])


def differences(environments: dict[str, Environment]) -> list[Difference]:
    """What is not the same in all of them, with the frameworks first."""
    tables = [contents(environment) for environment in environments.values()]
    keys = sorted({key for table in tables for key in table}, key=lambda key: rank(*key))
    every = (
        Difference(
            f"${name}" if kind == "variable" else name,
            [table.get((kind, name), "—") or '""' for table in tables],
        )
        for kind, name in keys
    )
    return [difference for difference in every if len(set(difference.values)) > 1]


def render(run: Run, views: list[findings.ComparisonView]) -> str:
    built = {name: record for name, record in run.environments.items() if record.python}
    return fill(
        "report.html",
        run=run,
        data=embed(run),
        download=lambda text: (
            f"data:text/x-python;base64,{base64.b64encode(text.encode()).decode()}"
        ),
        headline=findings.headline(run, views),
        groups=groups(run, findings.changes(run, views)),
        rows=rows(run, views),
        columns=columns(run),
        built=built,
        differences=differences(built),
    )
