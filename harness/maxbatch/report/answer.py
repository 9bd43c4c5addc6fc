"""The top of the page: is the upgrade safe, and what stands in the way of saying so?"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from maxbatch.metrics import METRICS
from maxbatch.report import remedies
from maxbatch.report.findings import ComparisonView, Findings
from maxbatch.report.stories import some
from maxbatch.results.format import Run, Verdict
from maxbatch.units import count


class Answer(NamedTuple):
    tone: Literal["bad", "good", "doubt"]
    word: str
    title: str
    doubts: Sequence[str] = ()  # all that the title and the findings leave open


def answer(run: Run, findings: Findings) -> Answer:
    doubts = list(dict.fromkeys(_doubts(run, findings)))
    found = _of_task(run, findings) if run.task else _of_sweep(run, findings, doubts)
    return found._replace(doubts=[each for each in doubts if each != found.title])


def _of_sweep(run: Run, findings: Findings, doubts: list[str]) -> Answer:
    changes = [view for view in findings.changes if view.is_main]
    losses = [view for view in changes if view.is_regression]
    if news := [view for view in losses if not view.known_label]:
        return Answer("bad", "Not safe", _moved(run, news))
    if missed := next(_missed(run), ""):
        return Answer("bad", "Not safe", missed)
    if known := [view for view in losses if not view.comparison.accepted]:
        return Answer("bad", "Still not safe", f"No new loss. {_moved(run, known)}")
    if losses:
        return Answer("doubt", "Loss accepted", _moved(run, losses))
    title = _moved(run, changes) if changes else next(_piles(findings), findings.headline)
    if not any(view.is_main for view in findings.views):
        return Answer("doubt", "Nothing compared", title)
    if doubts:
        return Answer("doubt", "Not known to be safe", title)
    if any(view.is_regression for view in findings.changes):
        return Answer("doubt", "Nothing new", title)
    return Answer("good", "Safe", title)


def _of_task(run: Run, findings: Findings) -> Answer:
    """A bisection, a recovery or an investigation looks at one change, and so clears nothing."""
    lead = next(iter(findings.changes), None)
    if run.recovery and not run.is_investigation:
        if not remedies.start_of(run).misses_requirement:
            return Answer("doubt", "Nothing to recover", findings.headline)
        if any(remedy.recovers for remedy in run.remedies):
            return Answer("good", "Remedy found", remedies.outcome(run))
        return Answer("bad", "Not recovered", remedies.outcome(run))
    if lead and lead.is_regression:
        return Answer("bad", "Not safe", lead.brief)
    if lead and lead.culprits:
        return Answer("good", "Fix found", lead.brief)
    return Answer("doubt", "No verdict", lead.brief if lead else findings.headline)


def _moved(run: Run, views: list[ComparisonView]) -> str:
    """Of changes that all go one way."""
    moved, models = {view.after.model for view in views}, {cell.model for cell in run.cells}
    if len(moved) == 1:
        return views[0].brief
    way = "worse" if views[0].is_regression else "better"
    where = some(view.after.environment for view in views)
    return f"{len(moved)} of {count(len(models), 'model')} got {way} in {where}."


def _missed(run: Run) -> Iterator[str]:
    for each in (cell for cell in run.cells if cell.misses_requirement):
        size = f"{each.search} {each.require}"
        yield f"{each.model} misses the required {size} in {each.environment}."


def _piles(findings: Findings) -> Iterator[str]:
    for cell in findings.piling:
        yield f"{cell.model} in {cell.environment}: {METRICS['leak'].label(cell)}."


def _doubts(run: Run, findings: Findings) -> Iterator[str]:
    if not run.task:  # whose own requirements are only what it searches with
        yield from _missed(run)
        yield from _piles(findings)
    if not run.finished:
        yield "This run is unfinished. It was interrupted, or covers part of its matrix."
    for gap in run.gaps:
        yield f"Not compared: {gap.reason}{f' Accepted: {gap.accepted}' * bool(gap.accepted)}"
    for view in findings.views:
        is_open = not (view.verdict.is_change or view.verdict is Verdict.UNCHANGED)
        # A side with no result is named once, below, and not in each of its comparisons.
        is_named = not run.task and not view.after.status.has_result
        if is_open and not is_named:
            subject = f"the {view.what} of {view.after.model} in {view.after.environment}"
            yield f"No verdict on {subject}, against {view.against}. {view.evidence}"
    if not run.task:
        yield from _doubts_of_cells(run, findings)


def _doubts_of_cells(run: Run, findings: Findings) -> Iterator[str]:
    if absent := sorted({*run.planned} - {cell.id for cell in run.cells}):
        yield f"Not run: {some(absent)}."
    main = [view for view in findings.views if view.is_main]
    sides = [side for view in main for side in (view.old, view.new)]
    compared = {side.cell.id for side in sides if not side.is_from_earlier_run}
    told = {view.after.id for view in findings.changes if view.is_regression}
    for cell in run.cells:
        subject = f"{cell.model} in {cell.environment}"
        if not cell.status.has_result:
            yield f"{subject} has no result: {cell.status}."
        elif main and cell.id not in compared:
            yield f"{subject} had nothing to be compared with."
        if cell.max == 0 and cell.id not in told and main:
            yield f"Nothing fits of {subject}."
