"""The largest size as a metric, and in words."""

from dataclasses import replace
from typing import Any

from maxbatch.matrix.specs import ModelSpec
from maxbatch.metrics.base import Attempt, Finding, Group, Metric, Order, Subject
from maxbatch.metrics.need.estimate import need_summary, why_sizeless
from maxbatch.metrics.need.metric import StepNeed
from maxbatch.metrics.need.policy import matched_needs
from maxbatch.metrics.size import policy
from maxbatch.metrics.size.search import edge, fitted_peaks
from maxbatch.metrics.size.verdict import WITNESS_RUNS, change_range, judge_size
from maxbatch.profile.peaks import exponent
from maxbatch.results.format import Cell, Comparison, Outcome, Status, Trial, Verdict
from maxbatch.units import show_bytes, show_change

# A range wider than this says more than the single figure does.
_WIDE_RANGE = 0.1


class LargestSize(Metric):
    name, higher_is_better, axis = "max", True, ("", 1)

    def applies(self, model: ModelSpec) -> bool:
        return model.needs_search

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        if subject.is_busy:
            return []
        asleep = {attempt for attempt in subject.running if attempt.purpose == "search"}
        wanted = policy.search_trials(subject, policy.space_of(subject, group), asleep)
        return [attempt for attempt in wanted if attempt not in subject.running]

    def abandoned(self, subject: Subject, group: Group) -> set[Attempt]:
        """Above a closed bracket, the pool may wait 30 s for an answer of no use."""
        top = subject.cell.first_oom
        return {a for a in subject.running if top and a.purpose == "search" and a.size > top}

    def comparing_trials(self, group: Group) -> list[Order]:
        """These need not wait for the sleepers: they are chosen as if each had run out."""
        real = {self._presumed(subject, group): subject for subject in group.subjects}
        ahead = {subject: copy for copy, subject in real.items()}
        if any(each.running and each.cell.status is Status.UNFINISHED for each in real):
            return []
        pairs = [(ahead[before], ahead[after]) for before, after in group.pairs]
        orders = policy.comparing_trials(replace(group, subjects=list(real), pairs=pairs))
        return [(real[copy], attempt) for copy, attempt in orders]

    def last_fields(self, group: Group) -> list[tuple[Subject, dict[str, Any]]]:
        return matched_needs(group)

    def _presumed(self, subject: Subject, group: Group) -> Subject:
        if not subject.running:
            return subject
        ooms = [Trial(**a._asdict(), outcome=Outcome.OOM, seconds=0) for a in subject.running]
        cell = subject.cell.model_copy(update={"trials": [*subject.cell.trials, *ooms]})
        copy = replace(subject, cell=cell)
        copy.cell = cell if subject.is_stored else cell.model_copy(update=self.summary(copy, group))
        return copy

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        need = need_summary(subject.cell, subject.model.steps)
        subject = replace(subject, cell=subject.cell.model_copy(update=need))
        cell, space = subject.cell, policy.space_of(subject, group)
        none = need | {"max": None, "first_oom": None}
        if policy.search_trials(subject, space, set()):
            return none | {"status": Status.UNFINISHED, "reason": ""}
        readings = policy.readings_of(subject, space)
        found = edge(readings, space)
        if found.status is Status.AT_LIMIT and (reason := why_sizeless(cell)):
            return none | {"status": Status.FAILED, "reason": reason}
        last = policy.counted_trials(subject, space).get(found.stopped_at or 0)
        other = last and last.outcome is not Outcome.OOM
        return need | {
            "status": found.status,
            "max": found.max,
            "first_oom": found.first_oom,
            "exponent": None if space.linear else exponent(fitted_peaks(readings)),
            "reason": f"At {cell.search} {last.size}: {last.message}" if last and other else "",
        }

    def judge(self, before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
        return judge_size(before, after, threshold, stored=stored)

    def title(self, cell: Cell) -> str:
        return f"largest {cell.search}"

    def number(self, cell: Cell) -> float | None:
        return cell.max

    def show(self, number: float) -> str:
        return f"{number:.0f}"

    def label(self, cell: Cell) -> str:
        if cell.status in (Status.AT_LIMIT, Status.LIMITED):
            return f"≥ {cell.max}"
        return str(cell.max) if cell.status is Status.MEASURED else cell.status.replace("_", " ")

    def sentence(self, cell: Cell) -> str:
        search = cell.search
        match cell.status:
            case Status.MEASURED:
                return f"{search} {cell.max} fits, {cell.first_oom} runs out of memory"
            case Status.NOTHING_FITS:
                return f"nothing fits: {search} {cell.first_oom} runs out of memory{_refusal(cell)}"
            case Status.AT_LIMIT:
                return f"{search} {cell.max} fits, and that is the limit"
            case Status.LIMITED:
                return f"limited: {search} {cell.max} fits. {cell.reason}"
        return f"{cell.status}: {cell.reason}".removesuffix(": ")

    def support(self, comparison: Comparison, before: Cell, after: Cell, old: str, new: str) -> str:
        if comparison.rests_on_need:
            mixed = [t.size for t in after.trials_for("witness", before)][:1]
            overlap = "".join(
                f" {after.search.capitalize()} {size} did not always fit on one side only."
                for size in mixed
            )
            return StepNeed().support(comparison, before, after, old, new) + overlap
        size, every = (
            f"{after.search} {comparison.witness}",
            f"{WITNESS_RUNS} times in {WITNESS_RUNS}",
        )
        is_loss = comparison.verdict is Verdict.REGRESSION
        if comparison.reason:
            outcome = "ran out of memory" if is_loss else "fitted"
            return f"In {new}, {size} {outcome} {every}."
        better, worse = (old, new) if is_loss else (new, old)
        return f"In {better}, {size} fitted {every}. In {worse} it ran out of memory every time."

    def side_value(self, comparison: Comparison, cell: Cell, other: Cell) -> str:
        return f"{'at least ' if cell.first_oom is None else ''}{cell.max or 'none'}"

    def change_text(self, comparison: Comparison, before: Cell, after: Cell) -> str:
        """With its doubt, or nothing where a figure would mislead."""
        if (
            comparison.need_change is not None
            and not comparison.witness
            and before.first_oom
            and after.first_oom
        ):
            return f"{show_change(comparison.need_change)} memory"
        change, span = super().change_text(comparison, before, after), change_range(before, after)
        if change and comparison.verdict.is_change:
            if comparison.need_change is not None and span and span[1] - span[0] > _WIDE_RANGE:
                return f"{change} ({show_change(comparison.need_change)} memory)"
            if span is None:
                return change if after.max == 0 else f"{change} or more"
            if span[1] - span[0] > _WIDE_RANGE:
                return f"{change} (between {show_change(span[0])} and {show_change(span[1])})"
        return change if span else ""

    def script_size(self, comparison: Comparison, after: Cell) -> int:
        return comparison.witness or 0

    def script_confirms(self, before: str, after: str, cell: Cell, threshold: float) -> bool:
        return before == "fits" and after.startswith("out of memory")


def _refusal(cell: Cell) -> str:
    trials = [trial for trial in cell.trials if trial.size == cell.first_oom]
    refused = next((trial.refused for trial in trials if trial.refused), None)
    if not refused or not refused.bytes:
        return ""
    what = f"a tensor of shape {refused.shape}" if refused.shape is not None else "one block"
    times = refused.bytes / cell.budget_bytes
    share = f"{round(times, 1):,g} times" if times > 1 else f"{times:.0%} of"
    return f" on {what}, {show_bytes(refused.bytes)}, {share} the budget"
