"""maxbatch investigate"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from maxbatch import paths
from maxbatch.cli.options import MatrixChoice, measuring_options
from maxbatch.cli.summary import (
    NO_RESULT,
    print_culprits,
    print_findings,
    print_notes,
    print_remedies,
    question_about,
    questions,
)
from maxbatch.cli.terminal import make_console, show_progress
from maxbatch.culprit import Question
from maxbatch.engine.journal import Origin, RunStarted, read_journal
from maxbatch.engine.start import RunOptions
from maxbatch.errors import UserError
from maxbatch.investigation import run_investigation
from maxbatch.matrix.quick import SUFFIXES, QuickOptions
from maxbatch.report import culprits
from maxbatch.report.files import choose_finding
from maxbatch.report.findings import Findings
from maxbatch.results.format import Run
from maxbatch.results.store import ISSUE, REPORT, load


@click.command()
@click.argument("path", metavar="RUN", type=Path)
@click.option("--finding", metavar="N", help="Its number or model. Default: the first regression.")
@measuring_options
def command(choice: MatrixChoice, options: RunOptions, path: Path, finding: str | None) -> int:
    """Find a finding's cause, try the nightly and the remedies, and write one report.

    The matrix is the one that RUN was made from, unless another is given.
    """
    console, swept = make_console(), load(path)
    if not (question := _question(swept, path, finding)):
        console.print(f"{path} has no regression between two environments to investigate.")
        return 0
    if not choice.typed and (flag := next(choice.quick.arguments(), "")):
        raise UserError(f"{flag} goes with a MODEL.py or a notebook after RUN.")
    home = path if path.is_dir() else path.parent
    if options.out and options.out.resolve() == home.resolve():
        raise UserError("--out names RUN itself. Choose another folder.")
    with show_progress(console) as progress:
        origin = choice.origin() if choice.typed else _origin(swept, home, progress.say)
        with contextlib.chdir(origin.folder):
            matrix = MatrixChoice(origin.matrix, QuickOptions(**origin.options)).load(progress.say)
        folder = run_investigation(matrix, question, replace(options, origin=origin), progress)
    run = load(folder)
    if run.recovery:
        print_remedies(console, run)
    console.print()
    print_findings(console, findings := Findings(run))
    print_culprits(console, run)
    if run.nightly:
        console.print(culprits.nightly(run.nightly), soft_wrap=True)
    print_notes(console, run, findings, folder / REPORT)
    console.print(f"To tell upstream: {folder / ISSUE}", soft_wrap=True)
    if not run.finished:
        console.print("The same command tries again what failed.")
    return 0 if run.finished else NO_RESULT


def _origin(run: Run, home: Path, say: Callable[[str], None]) -> Origin:
    """The run's private record says where its matrix is. The public files give only its name."""
    start = next(read_journal(home), None)
    origin = start.origin if isinstance(start, RunStarted) and start.id == run.id else None
    if origin and origin.folder.is_dir():
        return origin
    places = [Path(run.matrix), *sorted(paths.MATRICES.rglob("*.yaml"))]
    file = next((each for each in places if each.name == run.matrix and each.is_file()), None)
    if not file or file.suffix.lower() in SUFFIXES:
        raise UserError(f"Name {run.matrix} after RUN, with the options that the sweep had.")
    say(f"Using the matrix {file}.")
    return MatrixChoice(str(file)).origin()


def _question(run: Run, path: Path, finding: str | None) -> Question | None:
    if finding is None:
        return next((question for _, question in questions(run, path)), None)
    view = choose_finding(run, finding)
    if not view.is_one_model:
        raise UserError(
            f"Finding {view.number} compares two settings of a model, so no version is to blame. "
            f"'maxbatch report --finding {view.number}' writes its report, and 'maxbatch recover' "
            "tries remedies."
        )
    return question_about(view, path)
