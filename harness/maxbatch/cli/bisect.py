"""maxbatch bisect"""

from pathlib import Path
from typing import get_args

import click

from maxbatch.cli.options import (
    Quick,
    chosen_matrix,
    jobs_option,
    quick_options,
    source_option,
    wait_option,
)
from maxbatch.cli.summary import NO_RESULT, questions
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit.bisection import Question, run_bisection
from maxbatch.culprit.versions import Depth
from maxbatch.engine.start import RunOptions
from maxbatch.errors import UserError
from maxbatch.report import culprits
from maxbatch.results.format import MetricName
from maxbatch.results.store import REPORT, load


@click.command()
@click.argument("typed", metavar="MATRIX", required=False)
@click.option("--model", metavar="NAME", help="The model whose result changed.")
@click.option("--from", "start", metavar="ENV|VERSION", help="One end. ENV may be RUN:ENV.")
@click.option("--to", "end", metavar="ENV|VERSION", help="The other end.")
@click.option(
    "--env", "environment", metavar="ENV", help="With --package: all that stays the same."
)
@click.option("--package", metavar="NAME", help="Bisect this package's versions.")
@click.option(
    "--new", type=Path, metavar="RUN", help="Take model and ends from RUN's largest new regression."
)
@click.option("--metric", type=click.Choice(get_args(MetricName)), default="max", show_default=True)
@click.option("--pre", is_flag=True, help="Try pre-releases too.")
@click.option("--nightlies", is_flag=True, help="Go on over keras-nightly or tf-nightly.")
@click.option("--git", metavar="URL", help="Go on over this repository's commits.")
@click.option("--out", type=Path, metavar="DIR", help="The run's folder. The same folder resumes.")
@jobs_option
@wait_option
@source_option
@quick_options
def command(
    typed: str | None,
    model: str | None,
    start: str | None,
    end: str | None,
    environment: str | None,
    package: str | None,
    new: Path | None,
    metric: MetricName,
    pre: bool,
    nightlies: bool,
    git: str | None,
    out: Path | None,
    jobs: int | None,
    wait: float,
    with_source: bool,
    tensorflow: tuple[str, ...],
    memory: str | None,
    packages: tuple[str, ...],
) -> int:
    """Find the package, release, nightly or commit that changed a result."""
    console = make_console()
    if new:
        if model or start or end or package:
            raise UserError("--new chooses the model and the ends itself.")
        if not (found := next(questions(load(new), new, news_only=True), None)):
            console.print(f"{new} has no new regression, so there is nothing to bisect.")
            return 0
        model, start, end, metric = found
    if not (model and start and end):
        raise UserError("Give --model, --from and --to, or --new.")
    if bool(environment) != bool(package):
        raise UserError("--env and --package go together.")
    question = Question(model, start, end, metric, Depth(pre, nightlies, git), environment, package)
    with show_progress(console) as progress:
        matrix = chosen_matrix(typed, progress, Quick(tensorflow, memory, packages))
        folder = run_bisection(matrix, question, RunOptions(out, jobs, wait, with_source), progress)
    run = load(folder)
    for culprit in run.culprits:
        console.print(culprits.sentence(culprit), style="bold", soft_wrap=True)
        for line in culprits.details(culprit):
            console.print(f"  {line}", soft_wrap=True)
    for line in (*run.notes, f"Report: {folder / REPORT}"):
        console.print(line, soft_wrap=True)
    return 0 if run.culprits and run.finished else NO_RESULT
