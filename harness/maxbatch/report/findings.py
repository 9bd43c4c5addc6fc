"""Comparisons in plain sentences, for the terminal and the report alike."""

from dataclasses import dataclass

from maxbatch.metrics import METRICS
from maxbatch.metrics.base import Metric
from maxbatch.report import culprits, labels
from maxbatch.results.format import Cell, Comparison, Environment, Run, Script, Verdict
from maxbatch.units import count, show_bytes


@dataclass(frozen=True)
class SideView:
    """One side of a comparison."""

    cell: Cell
    environment: Environment
    when: str = ""  # the date of an earlier run

    @property
    def is_from_earlier_run(self) -> bool:
        return bool(self.when)

    @property
    def place(self) -> str:
        return f"{self.cell.environment}{self.when}"

    @property
    def name(self) -> str:
        return f"{self.cell.id}{self.when}"


@dataclass(frozen=True)
class ComparisonView:
    """One comparison, with all that is said of it."""

    comparison: Comparison
    old: SideView
    new: SideView
    script: Script | None

    @property
    def after(self) -> Cell:
        return self.new.cell

    @property
    def against(self) -> str:
        return self.old.place if self.old.cell.model == self.after.model else self.old.cell.model

    @property
    def is_change(self) -> bool:
        return self.comparison.verdict.is_change

    @property
    def is_regression(self) -> bool:
        return self.comparison.verdict is Verdict.REGRESSION

    @property
    def known_label(self) -> str:
        """Empty for what is news."""
        if self.comparison.accepted:
            return f"accepted: {self.comparison.accepted}"
        return f"known since {self.comparison.since:%Y-%m-%d}" if self.comparison.since else ""

    @property
    def metric(self) -> Metric:
        return METRICS[self.comparison.metric]

    @property
    def change(self) -> str:
        return self.metric.change_text(self.comparison, self.old.cell, self.after)

    @property
    def what(self) -> str:
        return self.metric.title(self.after)

    @property
    def verb(self) -> str:
        return "fell" if self.is_regression == self.metric.higher_is_better else "rose"

    def value(self, side: SideView) -> str:
        other = self.new if side is self.old else self.old
        return self.metric.side_value(self.comparison, side.cell, other.cell)

    def _where(self, party: SideView) -> str:
        if self.old.cell.model != self.after.model:
            return f"with {party.cell.model}"
        stacks = {labels.stack(each.environment) for each in (self.old, self.new)}
        return f"in {party.place}" + (
            f" ({labels.stack(party.environment)})" if len(stacks) > 1 else ""
        )

    @property
    def sentence(self) -> str:
        """Empty unless it is a regression or an improvement."""
        if not self.is_change:
            return ""
        after = self.after
        subject = (
            f"of {after.model}" if self.old.cell.model == after.model else f"in {after.environment}"
        )
        first, second = (f"{self.value(side)} {self._where(side)}" for side in (self.old, self.new))
        budget = (
            f"under {show_bytes(after.budget_bytes)} " if self.comparison.metric == "max" else ""
        )
        device = f"{'a' if after.device == 'cpu' else 'the'} {labels.device_label(after)}"
        device += f" imitating a {after.imitates}" if after.imitates else ""
        return (
            f"The {self.what} {subject} {self.verb} from {first} to {second}"
            f"{f', a change of {self.change}' if self.change else ''}, {budget}on {device}."
        )

    @property
    def evidence(self) -> str:
        """What a change rests on, or why there is no verdict."""
        if not self.is_change:
            can_accept = self.old.is_from_earlier_run and self.after.status.has_result
            is_open = self.comparison.verdict is not Verdict.UNCHANGED and not self.known_label
            advice = " If that is meant, 'maxbatch accept' or a newer --against moves the baseline."
            return self.comparison.reason + advice * (can_accept and is_open)
        # Nobody may have chosen these, and they could be the whole cause.
        hidden = [
            f"{key} went from {value} to {self.after.settings[key]}"
            for key, value in self.old.cell.settings.items()
            if self.after.settings.get(key, value) != value
        ]
        sides = self.old.cell, self.after, self.old.name, self.new.name
        parts = self.metric.support(self.comparison, *sides), self.comparison.reason
        between = f"Between the two, {' and '.join(hidden)}." if hidden else ""
        return " ".join(filter(None, [*parts, between]))


def comparison_views(run: Run) -> list[ComparisonView]:
    cells = run.by_side()
    scripts = {(s.before.run, s.before.cell, s.after, s.metric): s for s in run.scripts}
    views = []
    for each in run.comparisons:
        parties = []
        for side in (each.before, each.after):
            cell, earlier = cells[side.run, side.cell], run.earlier.get(side.run)
            when = f" of {earlier.started:%Y-%m-%d %H:%M}" if earlier else ""
            parties.append(SideView(cell, run.environment_of(cell, side.run), when))
        origin = each.before.run if each.before.run in run.earlier else ""
        script = scripts.get((origin, each.before.cell, each.after.cell, each.metric))
        wanted = each.verdict is Verdict.REGRESSION
        views.append(ComparisonView(each, parties[0], parties[1], script if wanted else None))
    return views


def changes(run: Run, views: list[ComparisonView]) -> list[ComparisonView]:
    """News first, then regressions first, then the largest first. A leak counts as the largest."""
    return sorted(
        (each for each in views if each.is_change),
        key=lambda each: (
            run.has_history and not each.old.is_from_earlier_run,
            bool(each.known_label),
            bool(run.culprits) and each.comparison.verdict != run.culprits[0].direction,
            not each.is_regression,
            -abs(each.comparison.change or 1),
        ),
    )


def headline(run: Run, views: list[ComparisonView]) -> str:
    if run.culprits:
        return culprits.sentence(run.culprits[0])
    if run.has_history:
        views = [each for each in views if each.old.is_from_earlier_run]
    if found := changes(run, views):
        return f"{'No new regression. Still: ' if found[0].known_label else ''}{found[0].sentence}"
    if gaps := [gap.reason for gap in run.gaps if not gap.accepted]:
        return f"Not compared: {gaps[0]}"
    where = f"on the {run.machine.gpu.name}" if run.machine.gpu else "on a CPU"
    for cell in run.cells:
        if cell.leak and cell.leak.verdict == "leak":
            return f"{cell.id} {METRICS['leak'].sentence(cell)}, {where}."
    for cell in run.cells:
        if (len(run.cells) == 1 and not views) or cell.max == 0:
            summary = labels.summaries(cell)[0].splitlines()[0].removesuffix(".")
            return f"{summary[0].upper()}{summary[1:]} ({cell.id}, {where})."
    unchanged = sum(each.comparison.verdict is Verdict.UNCHANGED for each in views)
    if not views:
        measured = sum(cell.status.has_result for cell in run.cells)
        rest = "with no earlier night to compare" if run.has_history else "none compared"
        return f"{measured} of {count(len(run.cells), 'cell')} measured {where}, {rest}."
    if not unchanged:
        return f"No verdict: none of {count(len(views), 'comparison')} {where} was decided."
    rest = f"; {len(views) - unchanged} more could not be decided" if len(views) > unchanged else ""
    return (
        f"No change of {run.threshold * 100:g}% or more was shown in "
        f"{count(unchanged, 'comparison')} {where}{rest}."
    )
