"""maxbatch bisect"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from maxbatch.cli.options import MatrixChoice, measuring_options
from maxbatch.cli.summary import NO_RESULT, print_culprits, questions
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit import Question
from maxbatch.culprit.bisection import run_bisection
from maxbatch.engine.start import RunOptions
from maxbatch.errors import UserError
from maxbatch.metrics import METRICS
from maxbatch.results.store import REPORT, load


@click.command()
@click.option("--model", metavar="NAME", help="The model whose result changed.")
@click.option("--from", "old", metavar="ENV|VERSION", help="One end. ENV may be RUN:ENV.")
@click.option("--to", "new", metavar="ENV|VERSION", help="The other end.")
@click.option("--env", "environment", metavar="ENV", help="With --package: what stays the same.")
@click.option("--package", metavar="NAME", help="Bisect this package's versions.")
@click.option("--new", "night", type=Path, metavar="RUN", help="Take RUN's largest new regression.")
@click.option("--metric", type=click.Choice(METRICS), default="max", show_default=True)
@click.option("--pre", is_flag=True, help="Try pre-releases too.")
@click.option("--nightlies", is_flag=True, help="Go on over the package's nightly builds.")
@click.option("--git", metavar="URL", help="Go on over this repository's commits.")
@measuring_options
def command(choice: MatrixChoice, options: RunOptions, night: Path | None, **given: Any) -> int:
    """Find the package, release, nightly or commit that changed a result."""
    console, question = make_console(), Question(**given)
    if night:
        if any(given[name] for name in ("model", "old", "new", "package", "environment")):
            raise UserError("--new chooses the model and the ends itself.")
        news = (asked for view, asked in questions(load(night), night) if not view.known_label)
        if not (found := next(news, None)):
            console.print(f"{night} has no new regression, so there is nothing to bisect.")
            return 0
        question = replace(found, pre=question.pre, nightlies=question.nightlies, git=question.git)
    if not (question.model and question.old and question.new):
        raise UserError("Give --model, --from and --to, or --new.")
    if bool(question.environment) != bool(question.package):
        raise UserError("--env and --package go together.")
    with show_progress(console) as progress:
        folder = run_bisection(choice.load(progress.say), question, options, progress)
    run = load(folder)
    print_culprits(console, run)
    for line in (*run.notes, f"Report: {folder / REPORT}"):
        console.print(line, soft_wrap=True)
    return 0 if run.culprits and run.finished else NO_RESULT
