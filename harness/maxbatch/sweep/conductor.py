"""A sweep, from matrix to report."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.errors import UserError
from maxbatch.history.baselines import attach_history, attach_run
from maxbatch.history.nights import History, add_run, read_history
from maxbatch.history.trends import set_in_history
from maxbatch.matrix.specs import CellSpec, Matrix, Shard
from maxbatch.report.files import write_report
from maxbatch.results.format import Run
from maxbatch.results.store import load
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.leaks import measure_leaks
from maxbatch.sweep.meters import confirm_proofs, prove_budgets, settle_meter
from maxbatch.sweep.plan import forget_failures, plan_cells
from maxbatch.sweep.prepare import prepare_environments
from maxbatch.sweep.progress import Progress
from maxbatch.sweep.scripts import try_scripts, try_size_scripts
from maxbatch.sweep.sizes import measure_sizes
from maxbatch.sweep.start import Resources, default_folder, open_lab
from maxbatch.sweep.timing import measure_times
from maxbatch.sweep.verdicts import compare_cells


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    environments: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    shard: Shard | None = None
    against: Path | None = None
    history: Path | None = None
    resources: Resources = field(default_factory=Resources)

    def select(self, matrix: Matrix) -> list[CellSpec]:
        if not (chosen := matrix.select(self.environments, self.models)):
            raise UserError("The matrix excludes every cell that --env and --model select.")
        return matrix.share(chosen, self.shard) if self.shard else chosen


def sweep(matrix: Matrix, options: Options, progress: Progress) -> Path:
    """Returns the run's folder. The report is written however the sweep ends."""
    chosen = options.select(matrix)
    folder = options.out or default_folder(matrix, options.shard)
    history = read_history(options.history) if options.history else None
    attach = _earlier_selves(options.against, history, folder, chosen)
    places = history.places if history else {}
    archived = [name for name, place in places.items() if place.resolve() != folder.resolve()]
    with open_lab(
        matrix, chosen, folder, options.resources, progress, options.shard, archived
    ) as lab:
        complete = False
        try:
            _measure(lab, attach)
            complete = not (options.environments or options.models)
            with lab.editing():
                lab.run.comparisons = compare_cells(lab, complete=complete)
            try_scripts(lab)
            lab.run.finished = complete
        except BaseException:
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                _publish(lab, history, complete=complete)
            raise
        run = _publish(lab, history, complete=complete)
        # `maxbatch report` adds the shards, once merged.
        if history and not options.shard and folder.resolve().parent != history.folder.resolve():
            add_run(history, run)
    return folder


def _earlier_selves(
    against: Path | None, history: History | None, folder: Path, chosen: list[CellSpec]
) -> Callable[[Run], None]:
    if history and against:
        raise UserError("--against and --history each choose what to compare with. Give one.")
    if history:
        if history.folder.resolve() == folder.resolve():
            raise UserError("--history is a folder of runs, and --out one run. Give two folders.")
        return lambda run: attach_history(run, history)
    if not against:
        return lambda run: run.earlier.clear()
    if folder.resolve() in (against.resolve(), against.resolve().parent):
        raise UserError("--against names this run itself. Choose another --out.")
    earlier = load(against)
    if chosen and not {spec.id for spec in chosen} & {cell.id for cell in earlier.cells}:
        raise UserError(f"{against} has no cell of the same model and environment names.")
    return lambda run: attach_run(run, earlier)


def _measure(lab: Lab, attach: Callable[[Run], None]) -> None:
    forget_failures(lab)
    prepare_environments(lab)
    settle_meter(lab)
    while True:
        prove_budgets(lab)
        plan_cells(lab)
        with lab.editing():
            attach(lab.run)
        outside_pool = measure_sizes(lab, functools.partial(_write_up, lab))
        if not confirm_proofs(lab):
            settle_meter(lab)
        elif not outside_pool:
            break
        lab.outside_pool |= outside_pool  # these start again, under the process meter
    measure_leaks(lab)
    measure_times(lab)


def _write_up(lab: Lab, cells: set[str]) -> None:
    """One model's scripts run while the others are still being measured."""
    with lab.editing():
        lab.run.comparisons = compare_cells(lab, complete=False)
    try_size_scripts(lab, cells)


def _publish(lab: Lab, history: History | None, *, complete: bool) -> Run:
    lab.close()
    with lab.editing():
        lab.run.comparisons = compare_cells(lab, complete=complete)
    run = load(lab.store.folder)  # as it was scrubbed, which is how the history has its nights
    if history:
        set_in_history(run, history)
        with lab.store.editing(run):
            pass
    write_report(run, lab.store.folder)
    return run
