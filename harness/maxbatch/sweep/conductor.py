"""A sweep, from matrix to report."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from maxbatch.device.choose import choose_device
from maxbatch.errors import UserError
from maxbatch.matrix.specs import Matrix
from maxbatch.report.html import write_report
from maxbatch.results.store import load, open_store
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.leaks import measure_leaks
from maxbatch.sweep.meters import prove_budgets, settle_meter
from maxbatch.sweep.plan import forget_failures, plan_cells
from maxbatch.sweep.prepare import prepare_environments
from maxbatch.sweep.progress import Progress
from maxbatch.sweep.sizes import measure_sizes
from maxbatch.sweep.start import default_folder, scrubber_for, start_run
from maxbatch.sweep.timing import measure_times
from maxbatch.sweep.verdicts import compare_cells


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    environments: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    jobs: int | None = None


def sweep(matrix: Matrix, options: Options, progress: Progress) -> Path:
    """Returns the run's folder. The report is written however the sweep ends."""
    chosen = matrix.select(options.environments, options.models)
    if not chosen:
        raise UserError("The matrix excludes every cell that --env and --model select.")
    device = choose_device(matrix.device, matrix.threads)
    budgets = {name: device.model_budget(model) for name, model in matrix.models.items()}
    device.check_room(max(budgets[spec.model.name] for spec in chosen))
    folder = options.out or default_folder(matrix)
    with open_store(folder, scrubber_for(matrix)) as store, contextlib.ExitStack() as leases:
        previous = store.previous()
        progress.say(
            f"{'Resuming' if previous else 'Starting'} {folder}: {len(chosen)} of "
            f"{len(matrix.cells)} cells on the {device.kind.upper()} ({device.name})."
        )
        run = start_run(matrix, device, previous)
        lab = Lab(matrix, chosen, device, run, store, progress, options.jobs)
        try:
            _measure(lab, leases)
            run.finished = not (options.environments or options.models)
        finally:
            with lab.editing():
                run.comparisons = compare_cells(lab)
            write_report(load(folder), folder)
    return folder


def _measure(lab: Lab, leases: contextlib.ExitStack) -> None:
    forget_failures(lab)
    prepare_environments(lab, leases)
    settle_meter(lab)
    while True:
        prove_budgets(lab)
        plan_cells(lab)
        outside_pool = measure_sizes(lab)
        if not outside_pool:
            break
        lab.outside_pool |= outside_pool  # these start again, under the process meter
    measure_leaks(lab)
    measure_times(lab)
