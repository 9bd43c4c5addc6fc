"""issue.md: how to report the leading finding upstream, and the text to paste there."""

import re

from maxbatch.frameworks import framework_named
from maxbatch.report import culprits, growth_text, labels, remedies
from maxbatch.report.findings import ComparisonView, Findings, SideView
from maxbatch.report.templating import Verbatim, fill
from maxbatch.report.title import search_words, title
from maxbatch.report.trackers import Tracker, other_home, trackers_of
from maxbatch.results.differences import differences, once_each
from maxbatch.results.format import Change, Nightly, Remedy, Run, Verdict
from maxbatch.units import show_bytes

# GitHub refuses a longer issue.
MOST_CHARACTERS = 65_535
# How many rows each list may have, and whether the whole locks are given: the first that fits.
_LAYOUTS = ((40, True), (8, True), (8, False), (2, False))
_NIGHTLY = re.compile(r"\.dev\d{8}")
_HAS_FAULT = {Verdict.REGRESSION: True, Verdict.UNCHANGED: False, Verdict.IMPROVEMENT: False}


def render(run: Run, findings: Findings) -> str:
    lead = next(iter(findings.changes), None)
    issue = Issue(run, lead, findings.views) if lead and lead.is_regression else None
    values = {"run": run, "findings": findings, "issue": issue, "verbatim": Verbatim}
    for most, whole in _LAYOUTS:
        text = fill("issue.md", most=most, whole=whole, **values)
        if len(text.encode("utf-16-le", "replace")) // 2 <= MOST_CHARACTERS:
            return text
    return text[: MOST_CHARACTERS // 2 - 100] + "\n\n[Cut here. The report has the rest.]\n"


class Issue:
    """One regression, in words for people who know their own project and nothing of this one."""

    def __init__(self, run: Run, finding: ComparisonView, views: list[ComparisonView]) -> None:
        self._run, self.finding = run, finding
        self.old, self.new = old, new = finding.old, finding.new
        self.differences = differences(old.environment, new.environment)
        self.changed = list(map(culprits.change, self.differences))
        self.culprits = [each for each in run.culprits if each.direction == "regression"]
        # A bisection has a comparison for each culprit, and an investigation one for them all.
        change = finding.comparison.change
        culprit = max(self.culprits, key=lambda c: (c.change == change, c.share or 1), default=None)
        self.causes = culprit.changes if culprit else self._only_difference()
        self.title = title(finding, self.causes, culprit)
        self._words = search_words(finding)
        homes = trackers_of(self.causes)
        self.tracker = homes[0] if homes else Tracker()
        # Those where it may belong as well, or where it may belong at all.
        self.other_trackers = homes[1:] if self.causes else trackers_of(self.differences)
        self.script = finding.script if finding.script and finding.script.confirmed else None
        self.snippet = finding.script and finding.script.snippet
        self.nightly = run.nightly or _swept_nightly(finding, views)
        self.answers = self._answers()

    def _only_difference(self) -> list[Change]:
        changes = once_each(self.differences)
        is_one_code = self.old.cell.model_hash == self.new.cell.model_hash
        return changes if len(changes) == 1 and is_one_code and self.finding.is_one_model else []

    @property
    def where(self) -> str:
        if self.tracker.repository:
            return f"This is for {self.tracker.label}, since {culprits.listed(self.causes)} did it."
        if not self.differences:
            return "Both sides ran in the same environment, so no upstream release is the cause."
        if self.causes:
            return other_home(self.causes[0])
        if self._run.task.startswith(("bisect", "investigate")):
            return "Which project this is for is not known, since the bisection found no cause."
        return (
            "Which project this is for is not known yet. Give this run's folder to 'maxbatch "
            "investigate', which finds the change that did it and fills in that project's form."
        )

    def new_issue(self, tracker: Tracker) -> Verbatim:
        return Verbatim(tracker.new_issue(self.title, self.answers))

    def search(self, tracker: Tracker) -> Verbatim:
        return Verbatim(tracker.search(self._words))

    def side_name(self, side: SideView) -> str:
        """Its versions, and whatever else it takes to tell the two apart."""
        stack = labels.stack(side.environment)
        is_clear = labels.stack(self.old.environment) != labels.stack(self.new.environment)
        name = side.place if self.finding.is_one_model else side.cell.model
        return stack if is_clear and self.finding.is_one_model else f"{name} ({stack})"

    @property
    def nightly_sentence(self) -> str:
        """A matrix may pin a nightly, which then need not be the newest."""
        sentence = culprits.nightly(self.nightly)
        return sentence if self._run.nightly else sentence.replace("newest ", "", 1)

    @property
    def summary(self) -> str:
        finding, sides = self.finding, (self.old, self.new)
        why = growth_text.why(finding.comparison, self.old.cell, self.new.cell, "the second")
        was, now = (f"{finding.value(side)} with {self.side_name(side)}" for side in sides)
        if finding.comparison.rests_on_need:
            size = f"{self.new.cell.search} {finding.comparison.need_size}"
            first, second = map(self.side_name, sides)
            more = f"{finding.comparison.need_change or 0:.0%} more memory"
            return f"At {size}, going from {first} to {second} takes {more}. {why}"
        return f"The {finding.what} is {was}, and {now}. {why}"

    @property
    def evidence(self) -> str:
        sides = self.old.cell, self.new.cell, "the first", "the second"
        return self.finding.metric.support(self.finding.comparison, *sides)

    @property
    def workarounds(self) -> list[Remedy]:
        """Those that get it all back, or else the best, if they were tried on the later side."""
        run, cell = self._run, self.new.cell
        start = remedies.start_of(run) if run.recovery else None
        if not start or (start.model, start.environment) != (cell.model, cell.environment):
            return []
        return [each for each in run.remedies if each.recovers] or run.remedies[:1]

    def _answers(self) -> dict[str, str]:
        """To the short fields of any form."""
        cell, environment, gpu = self.new.cell, self.new.environment, self._run.machine.gpu
        card = f", {show_bytes(gpu.memory_bytes)}, driver {gpu.driver}" if gpu else ""
        versions = (environment.cuda.get(name, "unknown") for name in ("cuda", "cudnn"))
        framework = framework_named(environment.framework)
        is_built = any(name in environment.sources() for name in framework.distributions)
        return {
            "type": "Performance" if self.finding.metric.runs_alone else "Bug",
            "on_nightly": "Yes" if self.nightly and self.nightly.has_fault else "No",
            "origin": "source" if is_built else "binary",
            "version": framework.version_in(environment.packages) or "not used",
            "yes": "Yes",
            "system": self._run.machine.system,
            "python": environment.python,
            "cuda": " / ".join(versions) if cell.device == "gpu" else "none",
            "gpu": cell.device_name + card if cell.device == "gpu" else "none (measured on a CPU)",
        }


def _swept_nightly(finding: ComparisonView, views: list[ComparisonView]) -> Nightly | None:
    """Of a nightly in the matrix that was compared with the same baseline."""
    found = []
    for view in views:
        is_alike = view.old.cell is finding.old.cell and view.metric is finding.metric
        packages = view.new.environment.packages.items()
        builds = {name: version for name, version in packages if _NIGHTLY.search(version)}
        if is_alike and builds and view.after.model == finding.after.model:
            has_fault = _HAS_FAULT.get(view.verdict)
            reason = "Its comparison was not decided." * (has_fault is None)
            found.append(Nightly(packages=builds, has_fault=has_fault, reason=reason))
    dates = [max(_NIGHTLY.findall(" ".join(each.packages.values()))) for each in found]
    return found[dates.index(max(dates))] if found else None
