"""All that can be found out about one finding: its cause, the nightly, the remedies, a script."""

from dataclasses import replace
from pathlib import Path

from maxbatch.culprit import Question
from maxbatch.culprit.bisection import check_ends, find_culprits, task_options
from maxbatch.culprit.comparer import ComparedPair, EnvironmentComparer
from maxbatch.culprit.endpoints import find_endpoints, question_model
from maxbatch.culprit.nightly import try_nightly
from maxbatch.culprit.task import Task, open_task
from maxbatch.engine import Progress
from maxbatch.engine.forecast import PAIR_TRIALS, RECOVERY_TRIALS, SCRIPT_TRIALS
from maxbatch.engine.start import RunOptions
from maxbatch.matrix.specs import Matrix
from maxbatch.remedy.recovery import blamed_in, recover
from maxbatch.results.format import Nightly, Verdict


def run_investigation(
    matrix: Matrix, question: Question, options: RunOptions, progress: Progress
) -> Path:
    """Returns the run's folder. A part that fails leaves a note, and the others go on."""
    model, ends = question_model(matrix, question), find_endpoints(matrix, question)
    options = task_options("investigate", matrix, question, options)
    with open_task(matrix, model, ends, options, progress) as task:
        comparer, whole = task.comparer, None
        with task.part("The finding could not be measured again."):
            comparer.install_ends(*ends)
            whole = check_ends(comparer, *ends)
        if whole:
            try:
                _look_into(task, question, whole)
            finally:  # each part has compared other pairs
                comparer.run.comparisons = [whole.comparison]
            with task.part("No script could be written."):
                task.write_scripts()
    return task.publisher.folder


def _look_into(task: Task, question: Question, whole: ComparedPair) -> None:
    comparer, run, forecast = task.comparer, task.comparer.run, task.comparer.engine.forecast
    is_loss = whole.verdict is Verdict.REGRESSION
    can_recover = is_loss and question.metric in ("max", "need")
    forecast.later = PAIR_TRIALS * is_loss + RECOVERY_TRIALS * can_recover + SCRIPT_TRIALS
    with task.part("The bisection could not go on."):
        find_culprits(task, question, whole)
    if is_loss:
        forecast.later -= PAIR_TRIALS
        forecast.expect(PAIR_TRIALS)
        run.nightly = Nightly(reason="It could not be measured.")
        with task.part("The nightly could not be measured."):
            run.nightly = try_nightly(comparer, task.candidates, whole, blamed_in(run))
    if can_recover:
        forecast.later -= RECOVERY_TRIALS
        sizes = EnvironmentComparer(comparer.engine, replace(comparer.model, measure=("max",)))
        with task.part("No remedy could be tried."):
            recover(sizes, task.candidates, (whole.before, whole.after), None, blamed_in(run))
