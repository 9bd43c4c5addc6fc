"""Arranges a run for the page, and renders it: one file, with no script and nothing to fetch."""

import base64
import itertools
import shlex
from collections import defaultdict
from typing import NamedTuple

from maxbatch.report import charts
from maxbatch.report.answer import answer
from maxbatch.report.findings import ComparisonView, Findings
from maxbatch.report.stories import stories
from maxbatch.report.templating import fill
from maxbatch.results.differences import contents, differences, once_each, rank
from maxbatch.results.format import Cell, Environment, Mark, Run, Status, Timeline, Trend, TrendStep
from maxbatch.results.store import embed

# So many scripts can be saved from the page. Its data has the rest, which would treble its size.
MOST_DOWNLOADS = 50


class Night(NamedTuple):
    """The changes that first showed in one environment on one night."""

    environment: str
    steps: list[tuple[Cell, Trend, TrendStep]]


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
    sides = {side.cell.environment_key for v in findings.views for side in (v.old, v.new)}
    # A bisection or a recovery passes through many environments that no finding speaks of.
    compared = [name for name in run.environments if name in sides or not (run.task and sides)]
    return fill(
        "report.html",
        run=run,
        findings=findings,
        answer=answer(run, findings),
        stories=stories(findings.changes, run.threshold),
        data=embed(run),
        downloads={
            name: base64.b64encode(text.encode()).decode()
            for name, text in list(findings.scripts.items())[:MOST_DOWNLOADS]
        },
        charts=charts,
        decisive=_decisive(run.timelines),
        stretches=_stretches,
        rows=rows,
        columns={name: each for name, each in run.environments.items() if name not in stand_ins},
        anchors={cell.id: f"result-{number}" for number, cell in enumerate(run.cells, 1)},
        trends=trends,
        nights=_nights(run),
        compared=compared,
        built=[name for name, record in run.environments.items() if record.python],
        differences=lambda names: _differences([run.environments[name] for name in names]),
        between=lambda view: once_each(differences(view.old.environment, view.new.environment)),
        next_command=lambda view: _next_command(run, findings, view),
    )


def _next_command(run: Run, findings: Findings, view: ComparisonView) -> str:
    """What finds the cause and the remedies, where a sweep has a loss that counts."""
    if run.task or not view.can_be_investigated:
        return ""
    # The report of one finding has no plan, and its number is not the one that the run knows.
    is_cut_out = not run.planned and len(findings.changes) == 1
    name = shlex.quote(view.after.id) if is_cut_out else view.number
    return f"maxbatch investigate RUN --finding {name}"


def _decisive(timelines: list[Timeline]) -> Timeline | None:
    """A search narrows as it goes, so the last on which the result turned is the nearest."""
    turned = (t for t in reversed(timelines) if {"before", "after"} <= {m.side for m in t.marks})
    return next(turned, None)


def _stretches(timeline: Timeline) -> list[tuple[str, list[Mark]]]:
    runs = itertools.groupby(timeline.marks, key=lambda mark: mark.side)
    return [(side, list(marks)) for side, marks in runs]


def _nights(run: Run) -> list[Night]:
    """The newest first."""
    cells, found = {cell.id: cell for cell in run.cells}, defaultdict(list)
    for trend in (trend for trend in run.trends if trend.cell in cells):
        for step in trend.steps:
            # A model that missed some nights has other changes behind it than its neighbours.
            key = step.at, cells[trend.cell].environment, repr(step.changes), step.more
            found[key].append((cells[trend.cell], trend, step))
    return [Night(key[1], found[key]) for key in sorted(found, reverse=True)]


def _differences(environments: list[Environment]) -> list[tuple[str, list[str]]]:
    """What is not the same in all of them, with the frameworks first, and its value in each."""
    tables, rows = [contents(each) for each in environments], []
    for kind, name in sorted({key for table in tables for key in table}, key=lambda k: rank(*k)):
        if len(set(values := [table.get((kind, name), "—") or '""' for table in tables])) > 1:
            rows.append((f"${name}" if kind == "variable" else name, values))
    return rows
