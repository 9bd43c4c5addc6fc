"""Adds a stored run to a history, with no trial to call on."""

from maxbatch.compare.judge import compare
from maxbatch.history.baselines import attach_history
from maxbatch.history.nights import History, add_run
from maxbatch.history.trends import set_in_history
from maxbatch.results.format import Run


def join(run: Run, history: History) -> None:
    """A run that was swept without the history has no witnesses: its changes are inconclusive."""
    if not run.has_history:
        attach_history(run, history)
        cells = {cell.id: cell for cell in run.cells}
        run.comparisons = [each for each in run.comparisons if each.before.run == run.id]
        for name, (earlier, old) in run.earlier_selves().items():
            run.comparisons += [
                compare(run, old, cells[name], m, earlier) for m in cells[name].metrics()
            ]
    set_in_history(run, history)
    if run.finished:  # missing shards may yet come, and the night would then be there twice
        add_run(history, run)
