"""The need as a metric, and in words. Every search begins with it."""

from dataclasses import replace
from typing import Any

from maxbatch.matrix.specs import ModelSpec
from maxbatch.metrics.base import (
    Attempt,
    Finding,
    Group,
    Metric,
    Order,
    Subject,
    leading_number,
    unsearched_status,
)
from maxbatch.metrics.need import policy
from maxbatch.metrics.need.estimate import need_summary, why_sizeless
from maxbatch.metrics.need.verdict import by_need, shift, with_growth
from maxbatch.results.format import Cell, Comparison, Need, Outcome, Verdict
from maxbatch.units import MIB, show_bytes


def show_need(need: Need, search: str) -> str:
    growing = f"{show_bytes(need.bytes_per_sample)} a sample"
    if search != "batch" or need.power != 1:
        power = f"^{need.power:g}" if need.power != 1 else ""
        growing = f"{need.bytes_per_sample:,.4g} bytes x {search}{power}"
    return f"{show_bytes(need.fixed_bytes)} + {growing}"


def _problem(cell: Cell) -> str:
    """Why a cell whose profiles are done has no need."""
    done = cell.trials_for("profile")
    fitted = {trial.size for trial in done if trial.outcome is Outcome.FIT}
    failures = [trial for trial in done if trial.outcome is not Outcome.FIT]
    if len(fitted) < 2 and failures:
        last = min(reversed(failures), key=lambda trial: trial.size)
        return f"A need takes two sizes that fit. At {cell.search} {last.size}: {last.message}"
    unread = "Its need cannot be read under this meter and limit. Use 'measure: [max]'."
    return why_sizeless(cell) or unread


class StepNeed(Metric):
    name, loop, axis = "need", "read_peak", ("MiB a sample", 1 / MIB)

    def applies(self, model: ModelSpec) -> bool:
        return model.needs_search or self.name in model.measure

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        if subject.running:
            return []
        return policy.profile_trials(subject) or policy.first_samples(subject)

    def comparing_trials(self, group: Group) -> list[Order]:
        """Where there is a search these follow it, since its witness can stand in for them."""
        if any(subject.running or subject.model.needs_search for subject in group.subjects):
            return []
        return policy.sampling_trials(group) or policy.explaining_trials(group)

    def last_fields(self, group: Group) -> list[tuple[Subject, dict[str, Any]]]:
        return [] if group.subjects[0].model.needs_search else policy.matched_needs(group)

    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        fields = need_summary(subject.cell, subject.model.steps)
        settled = replace(subject, cell=subject.cell.model_copy(update=fields))
        if subject.running or policy.profile_trials(settled):
            return fields
        return fields | unsearched_status(subject, "" if fields["need"] else _problem(settled.cell))

    def judge(self, before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
        if not (moved := shift(before, after, threshold, stored=stored)):
            reason = "One of them has no need, or one read in another way. Use 'measure: [max]'."
            return Finding(Verdict.NOT_COMPARABLE, reason=reason)
        finding = with_growth(by_need(moved, before, after), before, after, threshold)
        return replace(finding, change=finding.need_change)

    def title(self, cell: Cell) -> str:
        return "memory need"

    def number(self, cell: Cell) -> float | None:
        return cell.need.bytes_per_sample if cell.need else None

    def show(self, number: float) -> str:
        return f"{show_bytes(number)} a sample"

    def label(self, cell: Cell) -> str:
        return show_need(cell.need, cell.search) if cell.need else ""

    def sentence(self, cell: Cell) -> str:
        if not cell.need:
            return f"{cell.status.replace('_', ' ')}: {cell.reason}".removesuffix(": ")
        read = "the allocations" if cell.need.source == "allocations" else "the peaks"
        return f"needs {self.label(cell)}, fitted to {read} of its profiles"

    def support(self, comparison: Comparison, before: Cell, after: Cell, old: str, new: str) -> str:
        if not (before.need and after.need):
            return ""
        counts = [len(need.processes) for need in (before.need, after.need)]
        edges = [need.edge(after.budget_bytes) for need in (before.need, after.need)]
        return (
            f"By the memory that {counts[0]} and {counts[1]} processes asked for, the budget holds "
            f"a {after.search} of {edges[0]:.1f} in {old}, and of {edges[1]:.1f} in {new}."
        )

    def side_value(self, comparison: Comparison, cell: Cell, other: Cell) -> str:
        if not (cell.need and comparison.need_size):
            return "unknown"
        size = comparison.need_size
        return f"{show_bytes(cell.need.at(size))} at {cell.search} {size}"

    def script_size(self, comparison: Comparison, after: Cell) -> int:
        """Well under the edge, where a peak has little padding."""
        return max((comparison.need_size or 0) // 2 // after.step, 1) * after.step

    def script_confirms(self, before: str, after: str, cell: Cell, threshold: float) -> bool:
        return leading_number(after) > leading_number(before) * (1 + threshold / 2)
