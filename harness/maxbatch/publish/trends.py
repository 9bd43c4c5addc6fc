"""Sets a run among its history: which regressions are known, and each cell's course."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import mismatch_reason
from maxbatch.publish.export import Exporter
from maxbatch.publish.history import History, against_baselines
from maxbatch.results.differences import differences
from maxbatch.results.format import (
    Cell,
    Comparison,
    MetricName,
    Run,
    Trend,
    TrendStep,
    Verdict,
    is_withheld,
)

MOST_STEPS = 30
MOST_CHANGES = 12


@dataclass(frozen=True)
class HistoryPoint:
    """One cell on one night, with the verdicts against its baseline."""

    night: Run
    cell: Cell
    judged: list[Comparison]


def set_in_history(run: Run, history: History) -> None:
    series = defaultdict(list)
    for night in [*history.before(run), run]:
        judged = against_baselines(night)
        for cell in (cell for cell in night.cells if cell.status.has_result):
            series[cell.id].append(HistoryPoint(night, cell, judged[cell.id]))
    run.trends = []
    for gap in run.gaps:
        gap.accepted = history.why(run.id, gap.cell) if gap.baseline else ""
    for cell in (cell for cell in run.cells if cell.status.has_result):
        same = [point for point in series[cell.id] if not mismatch_reason(point.cell, cell)]
        for each in same[-1].judged:
            each.accepted = history.why(run.id, cell.id)
            first = _onset(same, each.metric, run.threshold)
            each.since = first.night.started if first and first is not same[-1] else None
        run.trends += [_trend(history, same, metric, run.threshold) for metric in cell.metrics()]


def _verdict(point: HistoryPoint, metric: MetricName) -> Comparison | None:
    return next((each for each in point.judged if each.metric == metric), None)


def _is_news(earlier: Comparison | None, later: Comparison | None, threshold: float) -> bool:
    """Whether `later` is a change that `earlier`, the last that was told, does not already tell."""
    if not later or later.verdict not in (Verdict.REGRESSION, Verdict.IMPROVEMENT):
        return False
    if not earlier or (earlier.verdict, earlier.before) != (later.verdict, later.before):
        return True
    old, new = 1 + (earlier.change or 0), 1 + (later.change or 0)
    return abs(new - old) > 2 * threshold * old  # twice, since neither has been witnessed apart


def _news(series: list[HistoryPoint], metric: MetricName, threshold: float) -> list[int]:
    """The positions of the nights on which a change first showed."""
    found, views = [], None
    for position, point in enumerate(series):
        verdict = _verdict(point, metric)
        if _is_news(views, verdict, threshold):
            found.append(position)
            views = verdict
        elif verdict and verdict.verdict is Verdict.UNCHANGED:
            views = None
    return found


def _onset(series: list[HistoryPoint], metric: MetricName, threshold: float) -> HistoryPoint | None:
    last = _verdict(series[-1], metric)
    if not last or last.verdict is not Verdict.REGRESSION:
        return None
    return series[_news(series, metric, threshold)[-1]]


def _value(point: HistoryPoint, metric: MetricName) -> float | None:
    return METRICS[metric].number(point.cell)


def _trend(
    history: History, series: list[HistoryPoint], metric: MetricName, threshold: float
) -> Trend:
    series = [point for point in series if _value(point, metric) is not None] or series[-1:]
    values = [_value(point, metric) or 0 for point in series]
    trend = Trend(cell=series[-1].cell.id, metric=metric, values=values)
    news = [*_news(series, metric, threshold), len(series)]
    for position, end in list(itertools.pairwise(news))[-MOST_STEPS:]:
        last, point = series[max(position - 1, 0)], series[position]
        verdict = _verdict(point, metric)
        assert verdict is not None
        changed = differences(*(m.night.environment_of(m.cell) for m in (last, point)))
        # Whether a withheld value changed is not known, and a night of 0.2 has values in the clear.
        changed = [
            Exporter().export(c) for c in changed if c.kind != "variable" or not is_withheld(c)
        ]
        reasons = (history.why(m.night.id, m.cell.id) for m in series[position:end])
        trend.steps.append(
            TrendStep(
                position=position,
                at=point.night.started,
                verdict=verdict.verdict,
                before=_value(last, metric),
                after=_value(point, metric),
                changes=changed[:MOST_CHANGES],
                more=len(changed[MOST_CHANGES:]),
                accepted=next(filter(None, reasons), ""),
            )
        )
    return trend
