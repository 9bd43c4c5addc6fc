"""The bisection that each regression of a run calls for."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from maxbatch.report import findings
from maxbatch.results.format import MetricName, Run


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
