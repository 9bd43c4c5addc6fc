"""What a bisection found, in plain sentences."""

from collections.abc import Sequence

from maxbatch.metrics import METRICS
from maxbatch.results.format import Change, Culprit, Nightly, Run
from maxbatch.units import show_change


def change(each: Change) -> str:
    name = f"${each.name}" if each.kind == "variable" else each.name
    absent = {"variable": "unset", "switch": "unset", "code": "working tree"}.get(
        each.kind, "absent"
    )
    values = (absent if value is None else value or '""' for value in (each.before, each.after))
    return f"{name} {' -> '.join(values)}"


def listed(changes: Sequence[Change]) -> str:
    return ", ".join(map(change, changes))


def sentence(culprit: Culprit, run: Run) -> str:
    role = "caused the regression in" if culprit.direction == "regression" else "is the fix for"
    size = f" ({show_change(culprit.change)})" if culprit.change is not None else ""
    what = METRICS[culprit.metric].title(run.cells[0])  # a bisection has one model
    return f"{listed(culprit.changes)} {role} the {what} of {culprit.model}{size}."


def details(culprit: Culprit) -> list[str]:
    lines = []
    if culprit.share is not None:
        lines.append(f"That is only part of the whole change: about {culprit.share:.0%} of it.")
    if skipped := ", ".join(culprit.skipped):
        lines.append(f"It is a range, since these could not be measured: {skipped}.")
    if culprit.moved:
        # Dependencies that only came or went are many, and seldom the cause.
        moved = [each for each in culprit.moved if each.before and each.after]
        rest = len(culprit.moved) - len(moved)
        parts = listed(moved), f"{rest} that came or went" if rest else ""
        lines.append(f"These had to move with it: {', and '.join(filter(None, parts))}.")
    if window := culprit.nightly:
        lines.append(f"Among the nightlies: {window.before} -> {window.after}. {window.link}")
    if culprit.commit:
        words = filter(None, [culprit.commit, culprit.subject, culprit.link])
        lines.append(f"The commit: {' '.join(words)}")
    return [*map(str.strip, lines), *culprit.notes]


def nightly(tried: Nightly | None) -> str:
    """Whether the newest nightly still has the fault."""
    if not tried:
        return "No nightly build was tried."
    if tried.has_fault is None:
        return f"Whether the newest nightly has it is not known. {tried.reason}"
    builds = " and ".join(f"{name} {version}" for name, version in tried.packages.items())
    has = "still has" if tried.has_fault else "no longer has"
    return f"The newest nightly ({builds}) {has} it. {tried.reason}".rstrip()
