"""issue.md: the leading finding, ready to paste into an upstream tracker."""

from maxbatch.report import culprits, labels
from maxbatch.report.findings import ComparisonView, Findings
from maxbatch.report.templating import fill
from maxbatch.results.differences import differences
from maxbatch.results.format import Run

# GitHub refuses a longer issue.
MOST_CHARACTERS = 65_535
# How many rows each list may have, and whether the script is in the text: the first that fits.
_LAYOUTS = ((40, True), (8, True), (40, False), (4, False))


def render(run: Run, findings: Findings) -> str:
    values: dict[str, object] = {"lead": None, "title": findings.headline}
    if lead := next(iter(findings.changes), None):
        values = {"lead": lead, "title": _title(run, lead), "others": findings.changes[1:]}
        values["differences"] = differences(lead.old.environment, lead.new.environment)
        values["nightly"] = _nightly(lead, findings.views)
    for most, whole in _LAYOUTS:
        text = fill("issue.md", run=run, most=most, whole=whole, **values)
        if len(text.encode("utf-16-le")) // 2 <= MOST_CHARACTERS:
            return text
    return text[: MOST_CHARACTERS // 2 - 100] + "\n\n[Cut here. The report has the rest.]\n"


def _title(run: Run, lead: ComparisonView) -> str:
    old, new = (labels.stack(side.environment) for side in (lead.old, lead.new))
    other = lead.new.place if lead.is_one_model else lead.after.model
    between = f"between {old} and {new}" if old != new else f"between {lead.against} and {other}"
    if run.culprits:
        between = f"with {culprits.listed(run.culprits[0].changes)}"
    if lead.comparison.rests_on_need:
        return f"Memory need of {lead.after.model} {lead.need_moved} {between}"
    values = f"from {lead.value(lead.old)} to {lead.value(lead.new)}"
    return f"{lead.what.capitalize()} of {lead.after.model} {lead.verb} {values} {between}"


def _nightly(lead: ComparisonView, views: list[ComparisonView]) -> str:
    """The form asks whether it shows on TensorFlow's nightly. Only a run of that can say."""
    for view in views:
        same = (view.old.cell, view.metric) == (lead.old.cell, lead.metric)
        if same and (version := view.new.environment.packages.get("tf-nightly")):
            answer = {"regression": "Yes", "unchanged": "No", "improvement": "No"}
            return f"{answer.get(view.verdict, 'Not decided')} ({version})"
    return "Not tried"
