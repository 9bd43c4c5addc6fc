"""Sets a run among its history: which regressions are known, and each cell's course."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import mismatch_reason
from maxbatch.publish.export import Exporter
from maxbatch.publish.history import History, against_baselines
from maxbatch.results.differences import differences
from maxbatch.results.format import Cell, Comparison, Run, Trend, TrendStep, Verdict, is_withheld

MOST_STEPS, MOST_CHANGES = 30, 12


class Point(NamedTuple):
    """One metric of one cell on one night."""

    night: Run
    cell: Cell
    value: float | None
    judged: Comparison | None  # against its baseline


def set_in_history(run: Run, history: History) -> None:
    nights = defaultdict(list)
    for night in [*history.before(run), run]:
        judged = against_baselines(night)
        for cell in (cell for cell in night.cells if cell.status.has_result):
            nights[cell.id].append((night, cell, {each.metric: each for each in judged[cell.id]}))
    run.trends = []
    for gap in run.gaps:
        gap.accepted = history.why(run.id, gap.cell) if gap.baseline else ""
    for cell in (cell for cell in run.cells if cell.status.has_result):
        alike = [each for each in nights[cell.id] if not mismatch_reason(each[1], cell)]
        for metric in cell.metrics():
            points = [Point(n, c, METRICS[metric].number(c), by.get(metric)) for n, c, by in alike]
            series = [point for point in points if point.value is not None] or points[-1:]
            steps = _steps(history, series, run.threshold)
            values = [point.value or 0 for point in series]
            run.trends.append(Trend(cell=cell.id, metric=metric, values=values, steps=steps))
            if tonight := points[-1].judged:
                tonight.accepted = history.why(run.id, cell.id)
                is_known = steps and steps[-1].position < len(series) - 1
                is_loss = tonight.verdict is Verdict.REGRESSION
                tonight.since = steps[-1].at if is_known and is_loss else None


def _is_news(told: Comparison | None, later: Comparison, threshold: float) -> bool:
    """Whether `later` is a change that the last one that was told does not already tell."""
    if not told or (told.verdict, told.before) != (later.verdict, later.before):
        return True
    by_need = told.rests_on_need or later.rests_on_need
    old, new = (1 + ((each.need_change if by_need else each.change) or 0) for each in (told, later))
    return abs(new - old) > 2 * threshold * old  # twice, since neither has been witnessed apart


def _steps(history: History, series: list[Point], threshold: float) -> list[TrendStep]:
    """One for each night on which a change first showed."""
    news, told = {}, None
    for position, judged in enumerate(point.judged for point in series):
        if judged and judged.verdict.is_change and _is_news(told, judged, threshold):
            news[position] = told = judged
        elif judged and judged.verdict is Verdict.UNCHANGED:
            told = None
    steps = []
    for position, end in list(itertools.pairwise([*news, len(series)]))[-MOST_STEPS:]:
        last, point = series[max(position - 1, 0)], series[position]
        changed = differences(*(each.night.environment_of(each.cell) for each in (last, point)))
        # Whether a withheld value changed is not known, and a night of 0.2 has values in the clear.
        shown = [
            Exporter().export(c) for c in changed if c.kind != "variable" or not is_withheld(c)
        ]
        reasons = (history.why(each.night.id, each.cell.id) for each in series[position:end])
        step = TrendStep(
            position=position,
            at=point.night.started,
            verdict=news[position].verdict,
            before=last.value,
            after=point.value,
            changes=shown[:MOST_CHANGES],
            more=len(shown[MOST_CHANGES:]),
            accepted=next(filter(None, reasons), ""),
        )
        steps.append(step)
    return steps
