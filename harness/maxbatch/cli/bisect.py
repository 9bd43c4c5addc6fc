"""maxbatch bisect"""

from pathlib import Path

import click

from maxbatch.cli.hints import questions
from maxbatch.cli.matrices import Quick, chosen_matrix, quick_options
from maxbatch.cli.options import jobs_option, wait_option
from maxbatch.cli.summary import NO_RESULT
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit.conductor import bisect
from maxbatch.culprit.hunt import Question
from maxbatch.culprit.versions import Depth
from maxbatch.errors import UserError
from maxbatch.report import culprits
from maxbatch.results.format import Metric
from maxbatch.results.store import REPORT, load
from maxbatch.sweep.start import Resources


@click.command()
@click.argument("typed", metavar="MATRIX", required=False)
@click.option("--model", metavar="NAME", help="The model whose result changed.")
@click.option("--from", "near", metavar="ENV|VERSION", help="One end. ENV may be RUN:ENV.")
@click.option("--to", "far", metavar="ENV|VERSION", help="The other end.")
@click.option(
    "--env", "environment", metavar="ENV", help="With --package: all that stays the same."
)
@click.option("--package", metavar="NAME", help="Bisect this package's versions.")
@click.option(
    "--new", type=Path, metavar="RUN", help="Take model and ends from RUN's largest new regression."
)
@click.option(
    "--metric", type=click.Choice(["max", "leak", "time"]), default="max", show_default=True
)
@click.option("--pre", is_flag=True, help="Try pre-releases too.")
@click.option("--nightlies", is_flag=True, help="Go on over keras-nightly or tf-nightly.")
@click.option("--git", metavar="URL", help="Go on over this repository's commits.")
@click.option("--out", type=Path, metavar="DIR", help="The run's folder. The same folder resumes.")
@jobs_option
@wait_option
@quick_options
def command(
    typed: str | None,
    model: str | None,
    near: str | None,
    far: str | None,
    environment: str | None,
    package: str | None,
    new: Path | None,
    metric: Metric,
    pre: bool,
    nightlies: bool,
    git: str | None,
    out: Path | None,
    jobs: int | None,
    wait: float,
    tensorflow: tuple[str, ...],
    memory: str | None,
    packages: tuple[str, ...],
) -> int:
    """Find the package, release, nightly or commit that changed a result."""
    console = make_console()
    if new:
        if model or near or far or package:
            raise UserError("--new chooses the model and the ends itself.")
        if not (found := next(questions(load(new), new, news_only=True), None)):
            console.print(f"{new} has no new regression, so there is nothing to bisect.")
            return 0
        model, near, far, metric = found
    if not (model and near and far):
        raise UserError("Give --model, --from and --to, or --new.")
    if bool(environment) != bool(package):
        raise UserError("--env and --package go together.")
    question = Question(model, near, far, metric, Depth(pre, nightlies, git), environment, package)
    with show_progress(console) as progress:
        matrix = chosen_matrix(typed, progress, Quick(tensorflow, memory, packages))
        folder = bisect(matrix, question, out, Resources(jobs, wait), progress)
    run = load(folder)
    for culprit in run.culprits:
        console.print(culprits.sentence(culprit), style="bold", soft_wrap=True)
        for line in culprits.details(culprit):
            console.print(f"  {line}", soft_wrap=True)
    for line in (*run.notes, f"Report: {folder / REPORT}"):
        console.print(line, soft_wrap=True)
    return 0 if run.culprits and run.finished else NO_RESULT
