"""Sets a run among its history: which regressions are known, and each cell's course."""

import itertools

from maxbatch.compare.differences import differences
from maxbatch.history.baselines import Moment, like, moments
from maxbatch.history.nights import History
from maxbatch.results.format import Comparison, Metric, Run, Step, Trend, Verdict

MOST_STEPS = 30
MOST_CHANGES = 12


def set_in_history(run: Run, history: History) -> None:
    series = moments([*history.before(run), run])
    run.trends = []
    for cell in run.cells:
        if not cell.status.has_result:
            continue
        same = like(cell, series[cell.id])
        for each in same[-1].judged:
            each.accepted = history.why(run.id, cell.id)
            first = _onset(same, each.metric, run.threshold)
            each.since = first.night.started if first and first is not same[-1] else None
        run.trends += [_trend(history, same, metric, run.threshold) for metric in cell.metrics()]


def _verdict(moment: Moment, metric: Metric) -> Comparison | None:
    return next((each for each in moment.judged if each.metric == metric), None)


def _is_news(earlier: Comparison | None, later: Comparison | None, threshold: float) -> bool:
    """Whether `later` is a change that `earlier`, the last that was told, does not already tell."""
    if not later or later.verdict not in (Verdict.REGRESSION, Verdict.IMPROVEMENT):
        return False
    if not earlier or (earlier.verdict, earlier.before) != (later.verdict, later.before):
        return True
    old, new = 1 + (earlier.change or 0), 1 + (later.change or 0)
    return abs(new - old) > 2 * threshold * old  # twice, since neither has been witnessed apart


def _news(series: list[Moment], metric: Metric, threshold: float) -> list[int]:
    """The positions of the nights on which a change first showed."""
    found, views = [], None
    for position, moment in enumerate(series):
        verdict = _verdict(moment, metric)
        if _is_news(views, verdict, threshold):
            found.append(position)
            views = verdict
        elif verdict and verdict.verdict is Verdict.UNCHANGED:
            views = None
    return found


def _onset(series: list[Moment], metric: Metric, threshold: float) -> Moment | None:
    last = _verdict(series[-1], metric)
    if not last or last.verdict is not Verdict.REGRESSION:
        return None
    return series[_news(series, metric, threshold)[-1]]


def _value(moment: Moment, metric: Metric) -> float | None:
    cell = moment.cell
    if metric == "leak" and cell.leak:
        rate = cell.leak.bytes_per_step or cell.leak.bytes_per_second
        return {"leak": rate, "none": 0}.get(cell.leak.verdict)
    return {"max": cell.max, "time": cell.time.median if cell.time else None}.get(metric)


def _trend(history: History, series: list[Moment], metric: Metric, threshold: float) -> Trend:
    series = [moment for moment in series if _value(moment, metric) is not None] or series[-1:]
    values = [_value(moment, metric) or 0 for moment in series]
    trend = Trend(cell=series[-1].cell.id, metric=metric, values=values)
    news = [*_news(series, metric, threshold), len(series)]
    for position, end in list(itertools.pairwise(news))[-MOST_STEPS:]:
        last, moment = series[max(position - 1, 0)], series[position]
        verdict = _verdict(moment, metric)
        assert verdict is not None
        changed = differences(*(m.night.environment_of(m.cell) for m in (last, moment)))
        reasons = (history.why(m.night.id, m.cell.id) for m in series[position:end])
        trend.steps.append(
            Step(
                position=position,
                at=moment.night.started,
                verdict=verdict.verdict,
                before=_value(last, metric),
                after=_value(moment, metric),
                changes=changed[:MOST_CHANGES],
                more=len(changed[MOST_CHANGES:]),
                accepted=next(filter(None, reasons), ""),
            )
        )
    return trend
