"""Arranges a run for the page, and renders it: one file, with no script and nothing to fetch."""

import base64
from collections import defaultdict

from maxbatch.report import charts
from maxbatch.report.findings import Findings
from maxbatch.report.templating import fill
from maxbatch.results.differences import contents, rank
from maxbatch.results.format import Cell, Environment, Run, Status
from maxbatch.results.store import embed


def render(run: Run, findings: Findings) -> str:
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)  # by model, then by environment
    tried = [mark.cell for timeline in run.timelines for mark in timeline.marks]
    for cell in sorted(run.cells, key=lambda cell: tried.index(cell.id) if cell.id in tried else 0):
        # A version that a bisection only passed through is on its timeline.
        if cell.status is not Status.UNFINISHED or not run.task:
            rows[cell.model][cell.environment] = cell
    trends = defaultdict(list)
    for trend in run.trends:
        trends[trend.cell].append(trend)
    stand_ins = {cell.record for cell in run.cells}
    built = {name: record for name, record in run.environments.items() if record.python}
    return fill(
        "report.html",
        run=run,
        findings=findings,
        data=embed(run),
        base64=lambda text: base64.b64encode(text.encode()).decode(),
        charts=charts,
        rows=rows,
        columns={name: each for name, each in run.environments.items() if name not in stand_ins},
        anchors={cell.id: f"cell-{number}" for number, cell in enumerate(run.cells, 1)},
        trends=trends,
        built=built,
        differences=_differences(built),
    )


def _differences(environments: dict[str, Environment]) -> list[tuple[str, list[str]]]:
    """What is not the same in all of them, with the frameworks first, and its value in each."""
    tables, rows = [contents(each) for each in environments.values()], []
    for kind, name in sorted({key for table in tables for key in table}, key=lambda k: rank(*k)):
        if len(set(values := [table.get((kind, name), "—") or '""' for table in tables])) > 1:
            rows.append((f"${name}" if kind == "variable" else name, values))
    return rows
