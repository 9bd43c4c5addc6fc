"""Finds each cell's bracket, and runs a witness wherever two brackets are apart."""

from collections import defaultdict
from concurrent.futures import as_completed

from maxbatch.compare.size import WITNESS_RUNS, Claim, claim
from maxbatch.matrix.specs import CellSpec
from maxbatch.measure.growth import exponent
from maxbatch.measure.search import Reading, Space, bounds, fitted_peaks, search
from maxbatch.report.words import cell_summary
from maxbatch.results.format import Cell, Outcome, Status, Trial
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.trials import OutsidePoolError, run_trial


def measure_sizes(lab: Lab) -> dict[str, str]:
    """Returns the model families that need the process meter instead, each with its reason."""
    cells = lab.cells()
    specs = {spec.id: spec for spec in lab.chosen if spec.model.needs_search}
    pairs = defaultdict(list)
    for pair in lab.matrix.pairs():
        for member in (
            pair if set(pair) <= specs.keys() and "max" in specs[pair[1]].model.measure else ()
        ):
            pairs[member].append(pair)
    waiting = {name for name in specs if cells[name].status is Status.UNFINISHED}
    outside: dict[str, str] = {}
    with lab.workers() as pool:
        searches = {pool.submit(_search, lab, specs[n], cells[n]): n for n in specs if n in waiting}
        witnesses = []
        for task in as_completed(searches):
            name = searches[task]
            waiting.remove(name)
            if reason := task.result():
                outside[specs[name].model.family] = reason
            for before, after in pairs[name]:
                settled = not waiting & {before, after}
                if settled and (found := claim(cells[before], cells[after], lab.matrix.threshold)):
                    witnesses.append(pool.submit(_witness, lab, specs, found))
        for witness in as_completed(witnesses):
            witness.result()
    return outside


def _reading(trial: Trial) -> Reading:
    return Reading(trial.size, trial.outcome, trial.peak_bytes, hopeless=trial.before_build)


def _readings(cell: Cell) -> list[Reading]:
    return [_reading(trial) for trial in cell.trials_for("search")]


def _search(lab: Lab, spec: CellSpec, cell: Cell) -> str | None:
    model = spec.model
    space = Space(
        budget=cell.budget_bytes,
        limit=model.limit,
        step=model.step,
        resolution=lab.matrix.resolution,
        linear=model.search == "batch",
        require=model.require,
    )

    def probe(size: int) -> Reading:
        low, high = bounds(_readings(cell))
        bracket = f"{low or '?'} fits, {f'{high.size} {high.outcome}' if high else '? fails'}"
        lab.progress.update(cell.id, f"{bracket}; trying {size}")
        return _reading(run_trial(lab, spec, cell, size, "search"))

    try:
        edge = search(probe, space, _readings(cell))
    except OutsidePoolError as error:
        lab.progress.finish(cell.id, f"needs the process meter: {error}")
        return str(error)
    with lab.editing():
        cell.status, cell.max, cell.first_oom = edge.status, edge.max, edge.first_oom
        cell.exponent = None if space.linear else exponent(fitted_peaks(_readings(cell)))
        for trial in cell.trials_for("search"):
            if trial.size == edge.stopped_at and trial.outcome is not Outcome.OOM:
                cell.reason = f"At {cell.search} {trial.size}: {trial.message}"
    lab.progress.finish(cell.id, cell_summary(cell))
    return None


def _witness(lab: Lab, specs: dict[str, CellSpec], found: Claim) -> None:
    """The sides take turns, so that a drifting machine favours neither. Nothing is retried."""
    task = f"{found.better.id} against {found.worse.id}"
    for turn in range(1, WITNESS_RUNS + 1):
        for cell, partner in ((found.better, found.worse), (found.worse, found.better)):
            if len(found.outcomes(cell)) < turn:
                lab.progress.update(task, f"witness {found.size} in {cell.environment}, run {turn}")
                run_trial(lab, specs[cell.id], cell, found.size, "witness", partner)
    seen = [" ".join(found.outcomes(cell)) for cell in (found.better, found.worse)]
    lab.progress.finish(task, f"witness {found.size}: {seen[0]} against {seen[1]}")
