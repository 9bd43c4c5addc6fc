"""How a command that has a run ends: a table, the findings, what to run next, and an exit code."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from maxbatch.report import findings, labels
from maxbatch.report.gate import gate_cases
from maxbatch.results.format import MetricName, Run, Verdict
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

_STYLES = {
    Verdict.REGRESSION: "bold red",
    Verdict.IMPROVEMENT: "bold green",
    Verdict.UNCHANGED: "dim",
}


def print_summary(console: Console, run: Run, report: Path) -> None:
    views = findings.comparison_views(run)
    verdicts: dict[tuple[str, str], list[Text]] = defaultdict(list)
    for each in views:
        verdict = each.comparison.verdict
        parts = [verdict.replace("_", " "), each.change]
        parts += [f"against {each.against}"] if each.against != run.baseline else []
        text = Text(" ".join(filter(None, parts)), _STYLES.get(verdict, "yellow"))
        verdicts[each.after.id, each.comparison.metric].append(text)
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None)
    for heading in ("model", "environment", "budget", "result", "verdict"):
        table.add_column(heading, overflow="fold")
    for cell in run.cells:
        if cell.misses_requirement:
            verdicts[cell.id, "max"].append(Text(f"misses the required {cell.require}", "bold red"))
        budget = f"{show_bytes(cell.budget_bytes)} {cell.device.upper()}"
        for metric, label in labels.short_answers(cell).items():
            result = f"{cell.search} {label}" if metric == "max" and cell.max else label
            verdict_text = Text("; ").join(verdicts[cell.id, metric])
            table.add_row(cell.model, cell.environment, budget, result, verdict_text)
    console.print(table)
    changes = findings.changes(run, views)
    lines = [
        f"{n}. {t.sentence}{f' ({t.known_label})' if t.known_label else ''}"
        for n, t in enumerate(changes, 1)
    ]
    if run.has_history and lines and not changes[0].old.is_from_earlier_run:
        lines[:0] = [findings.headline(run, views), "Between environments, which does not gate:"]
    lines = [*(lines or [findings.headline(run, views)]), *run.notes]
    scripts = [each.script.name for each in changes if each.script and each.script.confirmed]
    if scripts:
        lines.append(f"Scripts that reproduce it: {', '.join(scripts)}")
    if run.with_source:
        lines.append("Your own source and text are in results.json, the report and issue.md.")
    elif any(each.is_regression and not each.script for each in changes):
        lines.append("Your source is not published. For a script that reproduces it: --with-source")
    for line in lines:
        console.print(line, soft_wrap=not console.is_terminal)
    console.print(f"Report: {report}", soft_wrap=True)


def exit_code(console: Console, run: Run, *, gate: bool) -> int:
    """A gate is green only on a comparison that was made, and says what it lacked."""
    cases = list(gate_cases(run, findings.comparison_views(run))) if gate else []
    errors = [case for case in cases if case.kind == "error"]
    for case in errors[:MOST_ERRORS]:
        console.print(f"The gate cannot pass. {case.name}: {case.message}", soft_wrap=True)
    if any(case.kind == "failure" for case in cases):
        return REGRESSION
    return NO_RESULT if errors or not all(cell.status.has_result for cell in run.cells) else 0


def questions(
    run: Run, folder: Path, *, news_only: bool = False
) -> Iterator[tuple[str, str, str, MetricName]]:
    """The model, both ends and the metric. The ends come from the run, since `latest` moves on."""
    gating = set(map(id, run.gating()))
    for each in findings.changes(run, findings.comparison_views(run)):
        comparison, old, new = each.comparison, each.old.cell, each.after
        wanted = (
            each.is_regression and id(comparison) in gating and not (news_only and each.known_label)
        )
        if wanted and old.model == new.model:
            start, end = (f"{folder}:{cell.environment_key}" for cell in (old, new))
            start += f"@{comparison.before.run}" if each.old.is_from_earlier_run else ""
            yield new.model, start, end, comparison.metric


def bisect_commands(run: Run, folder: Path, source: list[str]) -> Iterator[str]:
    """`source` holds the arguments that name the matrix."""
    for model, start, end, metric in questions(run, folder):
        words = [*source, "--model", model, "--from", start, "--to", end]
        yield shlex.join(
            ["maxbatch", "bisect", *words, *(["--metric", metric] if metric != "max" else [])]
        )
