"""How a command that has a run ends: a table, the findings, and an exit code."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from maxbatch.report import words
from maxbatch.results.format import Run, Verdict
from maxbatch.units import show_bytes

REGRESSION = 1
NO_RESULT = 3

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
    cells = {cell.id: cell for cell in run.cells}
    verdicts = defaultdict(list)
    for comparison in run.comparisons:
        before, after = cells[comparison.before.cell], cells[comparison.after.cell]
        parts = [
            comparison.verdict.replace("_", " "),
            words.change_label(comparison, before, after),
        ]
        parts += [f"against {before.model}"] if before.model != after.model else []
        verdicts[after.id].append(
            Text(" ".join(filter(None, parts)), _STYLES.get(comparison.verdict, "yellow"))
        )
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None)
    for heading in ("model", "environment", "budget", "max", "first OOM", "verdict"):
        table.add_column(
            heading, overflow="fold", justify="right" if heading in ("max", "first OOM") else "left"
        )
    for cell in run.cells:
        missed = [Text(f"misses the required {cell.require}", "bold red")] * cell.misses_requirement
        table.add_row(
            cell.model,
            cell.environment,
            f"{show_bytes(cell.budget_bytes)} {cell.device.upper()}",
            words.size_label(cell),
            str(cell.first_oom or ""),
            Text("; ").join([*verdicts[cell.id], *missed]),
        )
    console.print(table)
    for sentence in [sentence for _, sentence in words.findings(run)] or [words.headline(run)]:
        console.print(sentence, soft_wrap=not console.is_terminal)
    console.print(f"Report: {report}", soft_wrap=True)


def exit_code(run: Run, among: Collection[str], *, gate: bool) -> int:
    """`among` holds the ids of the cells that count. A gate never passes on ignorance."""
    cells = [cell for cell in run.cells if cell.id in among]
    verdicts = {c.verdict for c in run.comparisons if c.after.cell in among}
    if gate and (Verdict.REGRESSION in verdicts or any(cell.misses_requirement for cell in cells)):
        return REGRESSION
    if not all(cell.status.has_result for cell in cells):
        return NO_RESULT
    return NO_RESULT if gate and verdicts & {Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE} else 0
