"""Which earlier self each cell is compared with."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from maxbatch.compare.conditions import unlike
from maxbatch.history.nights import History, Night
from maxbatch.results.format import Cell, Comparison, Earlier, Run, Verdict
from maxbatch.results.store import load


@dataclass(frozen=True)
class Moment:
    """One cell on one night, with the verdicts against its baseline."""

    night: Run
    cell: Cell
    judged: list[Comparison]


def moments(nights: Iterable[Night | Run]) -> dict[str, list[Moment]]:
    """By cell id, oldest first."""
    found = defaultdict(list)
    for night in nights:
        judged = defaultdict(list)
        for each in night.comparisons:
            if each.before.run != night.id:
                judged[each.after.cell].append(each)
        for cell in night.cells:
            if cell.status.has_result:
                found[cell.id].append(Moment(night, cell, judged[cell.id]))
    return found


def like(cell: Cell, series: Iterable[Moment]) -> list[Moment]:
    return [moment for moment in series if not unlike(moment.cell, cell)]


def baseline(history: History, series: list[Moment]) -> Moment:
    """The first night, or the last that was accepted or that only improved. Never a regression."""
    for moment in reversed(series):
        verdicts = {each.verdict for each in moment.judged} - {Verdict.UNCHANGED}
        if verdicts == {Verdict.IMPROVEMENT} or history.why(moment.night.id, moment.cell.id):
            return moment
    return series[0]


def attach_history(run: Run, history: History) -> None:
    series = moments(history.before(run))
    whole = functools.cache(lambda name: load(history.places[name]))
    sources = {}
    for cell in run.cells:
        if same := like(cell, series[cell.id]):
            sources[cell.id] = whole(baseline(history, same).night.id)
        elif series[cell.id]:
            reason = unlike(series[cell.id][-1].cell, cell)
            note = f"{cell.id} starts a new baseline, apart from its earlier nights. {reason}"
            run.notes += [] if note in run.notes else [note]
    _attach(run, sources)
    run.has_history = True


def attach_run(run: Run, earlier: Run) -> None:
    ids = {cell.id for cell in earlier.cells}
    _attach(run, {cell.id: earlier for cell in run.cells if cell.id in ids})


def _attach(run: Run, sources: dict[str, Run]) -> None:
    """Copies in each earlier self. One that is there already keeps the witnesses run since."""
    kept = {(name, cell.measurement): cell for name, e in run.earlier.items() for cell in e.cells}
    partners = {None, *(cell.measurement for cell in run.cells)}
    indexes = {source.id: {c.id: c for c in source.cells} for source in _distinct(sources.values())}
    run.earlier = {}
    for name, source in sources.items():
        cell = indexes[source.id][name]
        cell = kept.get((source.id, cell.measurement)) or cell.model_copy(deep=True)
        cell.trials = [trial for trial in cell.trials if trial.partner in partners]
        part = run.earlier.setdefault(source.id, Earlier(started=source.started))
        part.cells.append(cell)
        part.environments[cell.environment_key] = source.environment_of(cell)


def _distinct(runs: Iterable[Run]) -> Iterable[Run]:
    return {run.id: run for run in runs}.values()
