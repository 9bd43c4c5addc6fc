"""How a command that has a run ends: a table, the findings, what to run next, and an exit code."""

import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from maxbatch.culprit import Question
from maxbatch.report import culprits, labels, remedies
from maxbatch.report.findings import ComparisonView, Findings, comparison_views
from maxbatch.report.gate import gate_cases
from maxbatch.results.format import Run
from maxbatch.units import show_bytes

REGRESSION = 1
NO_RESULT = 3
MOST_ERRORS = 20

gate_option = click.option(
    "--fail-on-regression",
    "gate",
    is_flag=True,
    help="Exit 1 for a regression or a missed 'require', and 3 for an undecided comparison.",
)

_STYLES = {"regression": "bold red", "improvement": "bold green", "unchanged": "dim"}


def _verdict(view: ComparisonView, run: Run) -> Text:
    against = f"against {view.against}" if view.against != run.baseline else ""
    words = filter(None, [view.verdict.replace("_", " "), view.change, against])
    return Text(" ".join(words), _STYLES.get(view.verdict, "yellow"))


def make_table(console: Console, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def print_summary(console: Console, run: Run, report: Path) -> None:
    findings = Findings(run)
    table = make_table(console, "model", "environment", "budget", "result", "verdict")
    # A bisection or a recovery gives most of its cells one trial, and requires only its target.
    for cell in (cell for cell in run.cells if cell.status.has_result or not run.task):
        budget = f"{show_bytes(cell.budget_bytes)} {cell.device.upper()}"
        for metric, label in labels.short_answers(cell).items():
            verdicts = [
                _verdict(v, run) for v in findings.by_cell[cell.id] if v.metric.name == metric
            ]
            if metric == "max" and cell.misses_requirement and not run.task:
                verdicts.append(Text(f"misses the required {cell.require}", "bold red"))
            result = f"{cell.search} {label}" if metric == "max" and cell.max else label
            table.add_row(cell.model, cell.environment, budget, result, Text("; ").join(verdicts))
    console.print(table)
    print_findings(console, findings)
    print_culprits(console, run)
    print_notes(console, run, findings, report)


def print_findings(console: Console, findings: Findings) -> None:
    changes = findings.changes
    lines = []
    for view in changes:
        known = f" ({view.known_label})" if view.known_label else ""
        lines += [
            f"{view.number}. {view.sentence}{known}",
            *([f"   {view.why}"] if view.why else []),
        ]
    if changes and not changes[0].is_main:
        lines[:0] = [findings.headline, "Between environments, which does not gate:"]
    for line in lines or [findings.headline]:
        console.print(line, soft_wrap=not console.is_terminal)


def print_notes(console: Console, run: Run, findings: Findings, report: Path) -> None:
    lines = list(run.notes)
    if findings.scripts:
        lines.append(f"Scripts that reproduce it: {', '.join(findings.scripts)}")
    if run.with_source:
        lines.append("Your own source and text are in results.json, the report and issue.md.")
    elif any(view.can_have_script and not view.script for view in findings.changes):
        lines.append("Your source is not published. For a script that reproduces it: --with-source")
    for line in lines:
        console.print(line, soft_wrap=not console.is_terminal)
    console.print(f"Report: {report}", soft_wrap=True)


def print_culprits(console: Console, run: Run) -> None:
    for culprit in run.culprits:
        console.print(culprits.sentence(culprit, run), style="bold", soft_wrap=True)
        for line in culprits.details(culprit):
            console.print(f"  {line}", soft_wrap=True)


def print_remedies(console: Console, run: Run) -> None:
    """The lines to type are not indented or folded, so that they can be pasted."""
    for remedy in run.remedies:
        console.print(f"\n{remedy.name}: {remedy.summary}", style="bold", soft_wrap=True)
        console.print(remedy.how, soft_wrap=True)
    console.print()
    for each in run.recovery.tried if run.recovery else ():
        console.print(f"No help: {each.name}. {each.reason}", style="dim", soft_wrap=True)
    if run.remedies:
        table = make_table(console, "Remedy", *remedies.headings(run))
        for remedy in run.remedies:
            table.add_row(remedy.name, *remedies.columns(remedy))
        console.print(table)
    console.print(remedies.headline(run), style="bold", soft_wrap=True)
    if advice := remedies.accumulation(run):
        console.print(advice, soft_wrap=True)


def print_next_step(console: Console, run: Run, folder: Path) -> None:
    """One command, for the first regression."""
    if not (views := [view for view, _ in questions(run, folder)]):
        return
    noxfile: Path | None = click.get_current_context().obj
    words = ["maxbatch", "investigate"]
    if noxfile and not shutil.which("maxbatch"):
        place = [] if noxfile.parent == Path.cwd() else ["--noxfile", str(noxfile)]
        words = ["nox", *place, "-s", "investigate", "--"]
    words += [str(folder), *["--with-source"] * run.with_source]
    rest = " For another, add --finding N." * (len(views) > 1)
    console.print(f"Next, find the cause of finding {views[0].number} and the ways back.{rest}")
    console.print(f"  {shlex.join(words)}", style="bold", soft_wrap=True)


def exit_code(console: Console, run: Run, *, gate: bool) -> int:
    """A gate is green only on a comparison that was made, and says what it lacked."""
    cases = list(gate_cases(run, comparison_views(run))) if gate else []
    for gap in [] if gate else [gap for gap in run.gaps if not gap.accepted][:MOST_ERRORS]:
        console.print(f"Not compared. {gap.reason}", soft_wrap=True)
    errors = [case for case in cases if case.kind == "error"]
    for case in errors[:MOST_ERRORS]:
        console.print(f"The gate cannot pass. {case.name}: {case.message}", soft_wrap=True)
    if any(case.kind == "failure" for case in cases):
        return REGRESSION
    is_whole = run.finished if run.task else all(cell.status.has_result for cell in run.cells)
    return NO_RESULT if errors or not is_whole else 0


def question_about(view: ComparisonView, folder: Path) -> Question:
    """The ends come from the run, since `latest` moves on."""
    start, end = (f"{folder}:{side.cell.environment_key}" for side in (view.old, view.new))
    start += f"@{view.comparison.before.run}" if view.old.is_from_earlier_run else ""
    return Question(view.after.model, start, end, view.comparison.metric)


def questions(run: Run, folder: Path) -> Iterator[tuple[ComparisonView, Question]]:
    """The regressions that can be bisected, in the order of the findings."""
    for view in Findings(run).changes:
        if view.can_be_investigated:
            yield view, question_about(view, folder)
