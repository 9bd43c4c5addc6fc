"""issue.md: the leading finding, ready to paste into an upstream tracker."""

from maxbatch.report import culprits, findings, labels
from maxbatch.report.findings import ComparisonView
from maxbatch.report.templating import fill
from maxbatch.results.differences import differences
from maxbatch.results.format import Run

# GitHub refuses a longer issue.
MOST_CHARACTERS = 65_535
# How many rows each list may have, and whether the script is in the text: the first that fits.
_LAYOUTS = ((40, True), (8, True), (40, False), (4, False))


def render(run: Run, views: list[ComparisonView]) -> str:
    changes = findings.changes(run, views)
    lead = changes[0] if changes else None
    for most, whole in _LAYOUTS:
        text = fill(
            "issue.md",
            run=run,
            lead=lead,
            others=changes[1:],
            headline=findings.headline(run, views),
            title=_title(run, lead) if lead else findings.headline(run, views),
            differences=differences(lead.old.environment, lead.new.environment) if lead else [],
            nightly=_nightly(lead, views) if lead else "",
            most=most,
            whole=whole,
        )
        if len(text.encode("utf-16-le")) // 2 <= MOST_CHARACTERS:
            return text
    return text[: MOST_CHARACTERS // 2 - 100] + "\n\n[Cut here. The report has the rest.]\n"


def _title(run: Run, lead: ComparisonView) -> str:
    old, new = (labels.stack(side.environment) for side in (lead.old, lead.new))
    other = lead.new.place if lead.old.cell.model == lead.after.model else lead.after.model
    between = f"between {old} and {new}" if old != new else f"between {lead.against} and {other}"
    if run.culprits:
        between = f"with {culprits.listed(run.culprits[0].changes)}"
    values = f"from {lead.value(lead.old)} to {lead.value(lead.new)}"
    return f"{lead.what.capitalize()} of {lead.after.model} {lead.verb} {values} {between}"


def _nightly(lead: ComparisonView, views: list[ComparisonView]) -> str:
    """The form asks whether it shows on TensorFlow's nightly. Only a run of that can say."""
    for each in views:
        same = (each.old.cell, each.comparison.metric) == (lead.old.cell, lead.comparison.metric)
        if same and (version := each.new.environment.packages.get("tf-nightly")):
            answer = {"regression": "Yes", "unchanged": "No", "improvement": "No"}
            return f"{answer.get(each.comparison.verdict, 'Not decided')} ({version})"
    return "Not tried"
