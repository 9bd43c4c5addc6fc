"""Comparisons in plain sentences, for the terminal and the report alike."""

from dataclasses import dataclass

from maxbatch.compare.size import WITNESS_RUNS, change_range
from maxbatch.compare.time import stats, timed
from maxbatch.report import culprits, words
from maxbatch.results.format import Cell, Comparison, Environment, Run, Script, Verdict
from maxbatch.units import show_bytes, show_change, show_duration

_CHANGES = (Verdict.REGRESSION, Verdict.IMPROVEMENT)
# A range wider than this says more than the single figure does.
_WIDE_RANGE = 0.1


@dataclass(frozen=True)
class SideView:
    """One side of a comparison."""

    cell: Cell
    environment: Environment
    when: str = ""  # for a cell of an earlier run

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
        return self.comparison.verdict in _CHANGES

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
    def change(self) -> str:
        """The change with its doubt, or nothing where a figure would mislead."""
        if self.comparison.change is None:
            return ""
        change = show_change(self.comparison.change)
        if self.comparison.metric == "time":
            return change
        span = change_range(self.old.cell, self.after)
        if self.is_change:
            if span is None:
                return change if self.after.max == 0 else f"{change} or more"
            if span[1] - span[0] > _WIDE_RANGE:
                return f"{change} (between {show_change(span[0])} and {show_change(span[1])})"
        return change if span else ""

    @property
    def what(self) -> str:
        names = {"max": f"largest {self.after.search}", "leak": "leak", "time": "step time"}
        return names[self.comparison.metric]

    @property
    def verb(self) -> str:
        return "fell" if self.is_regression == (self.comparison.metric == "max") else "rose"

    def value(self, party: SideView) -> str:
        cell, other = party.cell, (self.new if party is self.old else self.old).cell
        if self.comparison.metric == "leak":
            return words.leak_label(cell).removeprefix("leaks ").replace("no leak", "nothing")
        if self.comparison.metric == "time":  # of this pair's own rounds, on the same machine
            seconds = [each for trial in timed(cell, other) for each in trial.step_seconds]
            return show_duration(stats(seconds).median)
        return f"{'at least ' if cell.first_oom is None else ''}{cell.max or 'none'}"

    def _where(self, party: SideView) -> str:
        if self.old.cell.model != self.after.model:
            return f"with {party.cell.model}"
        stacks = {words.stack(each.environment) for each in (self.old, self.new)}
        return f"in {party.place}" + (
            f" ({words.stack(party.environment)})" if len(stacks) > 1 else ""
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
        device = f"{'a' if after.device == 'cpu' else 'the'} {words.device_label(after)}"
        device += f" imitating a {after.imitates}" if after.imitates else ""
        return (
            f"The {self.what} {subject} {self.verb} from {first} to {second}"
            f"{f', a change of {self.change}' if self.change else ''}, {budget}on {device}."
        )

    @property
    def evidence(self) -> str:
        """What a change rests on, or why there is no verdict."""
        if not self.is_change:
            return self.comparison.reason
        # Nobody may have chosen these, and they could be the whole cause.
        hidden = [
            f"{key} went from {value} to {self.after.settings[key]}"
            for key, value in self.old.cell.settings.items()
            if self.after.settings.get(key, value) != value
        ]
        return self._support() + (f" Between the two, {' and '.join(hidden)}." if hidden else "")

    def _support(self) -> str:
        if self.comparison.metric == "time":
            rounds = len(timed(self.after, self.old.cell))
            return f"It held over {rounds} new processes a side, taking turns."
        if self.comparison.metric == "leak":
            return "Every process on each side agreed."
        better, worse = (self.old, self.new) if self.is_regression else (self.new, self.old)
        every = f"{WITNESS_RUNS} times out of {WITNESS_RUNS}"
        return (
            f"Witness: {self.comparison.witness} fitted {every} in {better.name}, and ran out of "
            f"memory {every} in {worse.name}."
        )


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
            run.has_history and not each.old.when,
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
        views = [each for each in views if each.old.when]
    if found := changes(run, views):
        return f"{'No new regression. Still: ' if found[0].known_label else ''}{found[0].sentence}"
    where = f"on the {run.machine.gpu.name}" if run.machine.gpu else "on a CPU"
    for cell in run.cells:
        if cell.leak and cell.leak.verdict == "leak":
            return f"{cell.id} {words.leak_summary(cell)}, {where}."
    for cell in run.cells:
        if (len(run.cells) == 1 and not views) or cell.max == 0:
            summary = words.summaries(cell)[0].splitlines()[0].removesuffix(".")
            return f"{summary[0].upper()}{summary[1:]} ({cell.id}, {where})."
    unchanged = sum(each.comparison.verdict is Verdict.UNCHANGED for each in views)
    if not views:
        measured = sum(cell.status.has_result for cell in run.cells)
        rest = "with no earlier night to compare" if run.has_history else "none compared"
        return f"{measured} of {words.count(len(run.cells), 'cell')} measured {where}, {rest}."
    if not unchanged:
        return f"No verdict: none of {words.count(len(views), 'comparison')} {where} was decided."
    rest = f"; {len(views) - unchanged} more could not be decided" if len(views) > unchanged else ""
    return (
        f"No change of {run.threshold * 100:g}% or more was shown in "
        f"{words.count(unchanged, 'comparison')} {where}{rest}."
    )
