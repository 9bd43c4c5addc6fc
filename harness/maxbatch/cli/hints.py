"""The bisection that each regression of a run calls for."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from maxbatch.report import findings
from maxbatch.results.format import Metric, Run


def questions(
    run: Run, folder: Path, *, news_only: bool = False
) -> Iterator[tuple[str, str, str, Metric]]:
    """The model, both ends and the metric. The ends come from the run, since `latest` moves on."""
    gating = set(map(id, run.gating()))
    for each in findings.changes(run, findings.comparison_views(run)):
        comparison, old, new = each.comparison, each.old.cell, each.after
        wanted = (
            each.is_regression and id(comparison) in gating and not (news_only and each.known_label)
        )
        if wanted and old.model == new.model:
            near, far = (f"{folder}:{cell.environment_key}" for cell in (old, new))
            near += f"@{comparison.before.run}" if each.old.when else ""
            yield new.model, near, far, comparison.metric


def bisect_commands(run: Run, folder: Path, source: list[str]) -> Iterator[str]:
    """`source` holds the arguments that name the matrix."""
    for model, near, far, metric in questions(run, folder):
        words = [*source, "--model", model, "--from", near, "--to", far]
        yield shlex.join(
            ["maxbatch", "bisect", *words, *(["--metric", metric] if metric != "max" else [])]
        )
