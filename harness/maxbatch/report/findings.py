"""Comparisons in plain sentences, for the terminal and the report alike."""

from collections import defaultdict

from maxbatch.metrics import METRICS
from maxbatch.report import culprits, growth_text, labels, remedies
from maxbatch.results.format import Cell, Comparison, Culprit, Growth, Run, Script, Status, Verdict
from maxbatch.units import count, show_bytes

BETWEEN_ENVIRONMENTS = "Between environments (these do not gate)"


class SideView:
    """One side of a comparison."""

    def __init__(self, run: Run, run_id: str, cell: Cell) -> None:
        self.cell, self.environment = cell, run.environment_of(cell, run_id)
        self.is_from_earlier_run = run_id in run.earlier
        when = f" of {run.earlier[run_id].started:%Y-%m-%d %H:%M}" if run_id in run.earlier else ""
        self.place, self.name = f"{cell.environment}{when}", f"{cell.id}{when}"


class ComparisonView:
    """One comparison, with all that is said of it."""

    def __init__(self, run: Run, comparison: Comparison, old: SideView, new: SideView) -> None:
        self.comparison, self.old, self.new, self.after = comparison, old, new, new.cell
        self.metric, self.verdict = METRICS[comparison.metric], comparison.verdict
        self.is_regression = self.verdict is Verdict.REGRESSION
        # In a history, what matters is a cell's own course, not how environments differ.
        self.is_main = old.is_from_earlier_run or not run.has_history
        self.is_one_model = old.cell.model == new.cell.model
        self.against = self.label(old)
        self.what = self.metric.title(new.cell)
        self.verb = "fell" if self.is_regression == self.metric.higher_is_better else "rose"
        change = self.metric.change_text(comparison, old.cell, new.cell)
        is_nothing = self.verdict is Verdict.UNCHANGED and change.startswith("0%")
        self.change = "" if is_nothing else change
        # Whether a script is written for it, given leave to publish the source.
        self.can_have_script = self.is_regression and self.is_main and not comparison.reason
        self.can_have_script &= comparison.metric != "need"
        self.can_be_investigated = self.is_regression and self.is_main and self.is_one_model
        self.can_be_investigated &= not comparison.accepted
        self.script: Script | None = None
        self.culprits: list[Culprit] = []
        self.number, self.heading = 0, ""  # among the run's findings, if it is one

    @property
    def known_label(self) -> str:
        """Empty for what is news."""
        if self.comparison.accepted:
            return f"accepted: {self.comparison.accepted}"
        return f"known since {self.comparison.since:%Y-%m-%d}" if self.comparison.since else ""

    def label(self, side: SideView) -> str:
        """What tells it from the other side."""
        return side.place if self.is_one_model else side.cell.model

    def amount(self, side: SideView) -> float:
        """The figure that `value` puts in words."""
        if self.metric.name == "need" and side.cell.need and self.comparison.need_size:
            return side.cell.need.at(self.comparison.need_size)
        return self.metric.number(side.cell) or 0

    def value(self, side: SideView) -> str:
        other = self.new if side is self.old else self.old
        return self.metric.side_value(self.comparison, side.cell, other.cell)

    def _where(self, side: SideView) -> str:
        if not self.is_one_model:
            return f"with {side.cell.model}"
        differ = labels.stack(self.old.environment) != labels.stack(self.new.environment)
        return f"in {side.place}" + (f" ({labels.stack(side.environment)})" if differ else "")

    @property
    def need_moved(self) -> str:
        change = self.comparison.need_change or 0
        return f"{'rose' if change > 0 else 'fell'} by {abs(change):.0%}"

    @property
    def figures(self) -> str:
        if self.comparison.rests_on_need:
            return f"memory need {self.need_moved}"
        old, new = self.value(self.old), self.value(self.new)
        is_short = self.metric.name != "leak"  # whose values are phrases
        return (
            f"{self.what} {old}\xa0→\xa0{new}" if is_short else f"{self.what} from {old} to {new}"
        )

    @property
    def brief(self) -> str:
        """A change and its cause, short enough for a heading."""
        what, moved = (
            self.what,
            f"{self.verb} from {self.value(self.old)} to {self.value(self.new)}",
        )
        if self.comparison.rests_on_need:
            what, moved = "memory need", self.need_moved
        if not self.is_one_model:
            return f"The {what} {moved} between {self.against} and {self.after.model}."
        where = f"in {self.after.environment}"
        if blamed := [each for each in self.culprits if each.direction == self.verdict]:
            is_whole = len(blamed) == 1 and blamed[0].share is None
            where = f"with {culprits.listed(blamed[0].changes)}"
            moved, where = (moved, where) if is_whole else (f"{moved},", f"in part {where}")
        return f"The {what} of {self.after.model} {moved} {where}."

    @property
    def sentence(self) -> str:
        """Empty unless it is a regression or an improvement."""
        if not self.verdict.is_change:
            return ""
        after = self.after
        subject = f"of {after.model}" if self.is_one_model else f"in {after.environment}"
        first, second = (f"{self.value(side)} {self._where(side)}" for side in (self.old, self.new))
        budget = f"under {show_bytes(after.budget_bytes)} " if self.metric.name == "max" else ""
        device = f"{'a' if after.device == 'cpu' else 'the'} {labels.device_label(after)}"
        device += f" imitating a {after.imitates}" if after.imitates else ""
        if self.metric.name == "max" and self.comparison.rests_on_need:
            return (
                f"The memory need {subject} {self.need_moved}. "
                f"The {self.what} is {first} and {second}, {budget}on {device}."
            )
        return (
            f"The {self.what} {subject} {self.verb} from {first} to {second}"
            f"{f', a change of {self.change}' if self.change else ''}, {budget}on {device}."
        )

    @property
    def grown(self) -> Growth | None:
        return growth_text.leading(self.comparison)

    @property
    def why(self) -> str:
        name = self.label(self.new if self.is_regression else self.old)
        return growth_text.why(self.comparison, self.old.cell, self.after, name)

    @property
    def evidence(self) -> str:
        """What a change rests on, or why there is no verdict."""
        if not self.verdict.is_change:
            can_accept = self.old.is_from_earlier_run and self.after.status.has_result
            can_accept &= self.after.status is not Status.AT_LIMIT  # it would be a bound again
            is_open = self.verdict is not Verdict.UNCHANGED and not self.known_label
            advice = " If that is meant, 'maxbatch accept' or a newer --against moves the baseline."
            return self.comparison.reason + advice * (can_accept and is_open)
        # Nobody may have chosen these, and they could be the whole cause.
        hidden = [
            f"{key} went from {value} to {self.after.settings[key]}"
            for key, value in self.old.cell.settings.items()
            if self.after.settings.get(key, value) != value
        ]
        sides = self.old.cell, self.after, self.against, self.label(self.new)
        parts = self.metric.support(self.comparison, *sides), self.comparison.reason
        between = f"Between the two, {' and '.join(hidden)}." if hidden else ""
        return " ".join(filter(None, [*parts, between]))


def comparison_views(run: Run) -> list[ComparisonView]:
    cells = run.by_side()
    scripts = {(s.before.run, s.before.cell, s.after, s.metric): s for s in run.scripts}
    views = []
    for each in run.comparisons:
        old, new = (SideView(run, s.run, cells[s.run, s.cell]) for s in (each.before, each.after))
        views.append(view := ComparisonView(run, each, old, new))
        if view.is_regression:
            origin = each.before.run if old.is_from_earlier_run else ""
            view.script = scripts.get((origin, old.cell.id, new.cell.id, each.metric))
    _blame(run, views)
    return views


def _blame(run: Run, views: list[ComparisonView]) -> None:
    """A bisection compares the two sides of each culprit, in order. An investigation has only its
    two ends. Any other count leaves it open which culprit goes with which, so none is given.
    """
    for about in {(each.model, each.metric) for each in run.culprits}:
        found = [each for each in run.culprits if (each.model, each.metric) == about]
        compared = [view for view in views if (view.after.model, view.metric.name) == about]
        if len(compared) == 1:
            compared[0].culprits = found
        elif len(compared) == len(found) and run.task:
            for view, culprit in zip(compared, found, strict=True):
                view.culprits = [culprit]


class Findings:
    """A run's comparisons, arranged once for everything that shows them."""

    def __init__(self, run: Run) -> None:
        self.views = comparison_views(run)
        # News first, then regressions first, then the largest first. A leak counts as the largest.
        self.changes = sorted(
            (view for view in self.views if view.verdict.is_change),
            key=lambda view: (
                not view.is_main,
                bool(view.known_label),
                bool(run.culprits) and view.verdict != run.culprits[0].direction,
                not view.is_regression,
                -abs(view.comparison.change or view.comparison.need_change or 1),
            ),
        )
        self.by_cell, self.by_heading = defaultdict(list), defaultdict(list)
        for view in self.views:
            self.by_cell[view.after.id].append(view)
        for number, view in enumerate(self.changes, 1):
            view.number = number
            heading = "New since the baseline" if run.has_history else "Findings"
            heading = "Known regressions" if view.known_label else heading
            view.heading = heading if view.is_main else BETWEEN_ENVIRONMENTS
            self.by_heading[view.heading].append(view)
        scripts = (view.script for view in self.changes if view.script)
        self.scripts = {script.name: script.text for script in scripts if script.confirmed}
        told = {v.after.id for v in self.changes if v.is_regression and v.metric.name == "leak"}
        # Those with a leak or with garbage that no finding tells of, the leaks first.
        self.piling = [
            cell
            for verdict in ("leak", "garbage")
            for cell in run.cells
            if cell.leak and cell.leak.verdict == verdict and cell.id not in told
        ]
        self.headline = _headline(run, self)


def _headline_of_task(run: Run, changes: list[ComparisonView]) -> str:
    if run.is_investigation and changes:
        return changes[0].brief
    if run.culprits:
        return culprits.sentence(run.culprits[0], run)
    return remedies.headline(run) if run.recovery and run.finished else ""


def _headline(run: Run, findings: Findings) -> str:
    views, changes = [view for view in findings.views if view.is_main], findings.changes
    if of_task := _headline_of_task(run, changes):
        return of_task
    if changes and (lead := changes[0]).is_main:
        return f"{'No new regression. Still: ' if lead.known_label else ''}{lead.sentence}"
    if gaps := [gap.reason for gap in run.gaps if not gap.accepted]:
        return f"Not compared: {gaps[0].partition('. ')[0].removesuffix('.')}."
    where = f"on the {run.machine.gpu.name}" if run.machine.gpu else "on a CPU"
    for cell in findings.piling:
        return f"{cell.id}, {where}: {METRICS['leak'].sentence(cell).removesuffix('.')}."
    for cell in run.cells:
        if (len(run.cells) == 1 and not views) or cell.max == 0:
            summary = labels.summaries(cell)[0].splitlines()[0].removesuffix(".")
            return f"{summary[0].upper()}{summary[1:]} ({cell.id}, {where})."
    unchanged = sum(view.verdict is Verdict.UNCHANGED for view in views)
    if not views:
        measured = sum(cell.status.has_result for cell in run.cells)
        rest = "with no earlier night to compare" if run.has_history else "none compared"
        return f"{measured} of {count(len(run.cells), 'result')} measured {where}, {rest}."
    if not unchanged:
        return f"No verdict: none of {count(len(views), 'comparison')} {where} was decided."
    rest = f"; {len(views) - unchanged} more could not be decided" if len(views) > unchanged else ""
    return (
        f"No change of {run.threshold * 100:g}% or more was shown in "
        f"{count(unchanged, 'comparison')} {where}{rest}."
    )
