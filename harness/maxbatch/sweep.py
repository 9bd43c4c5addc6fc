"""A sweep, from matrix to report."""

from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.engine import Progress
from maxbatch.engine.engine import Engine
from maxbatch.engine.forecast import SCRIPT_TRIALS
from maxbatch.engine.group_run import Baseline, Request
from maxbatch.engine.start import RESULTS_ROOT, RunOptions, open_engine
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError
from maxbatch.finish import Publisher
from maxbatch.matrix.specs import CellSpec, Matrix
from maxbatch.metrics import METRICS
from maxbatch.publish.baselines import Baselines
from maxbatch.publish.export import Exporter
from maxbatch.publish.history import check_place, read_history
from maxbatch.publish.rebuild import spec_from_record, with_packages_of
from maxbatch.results.differences import differences
from maxbatch.results.format import Cell, Gap
from maxbatch.scripts.confirm import try_scripts


@dataclass(frozen=True)
class SweepOptions:
    run: RunOptions = field(default_factory=RunOptions)
    environments: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    against: Path | None = None
    history: Path | None = None
    gate: bool = False


def run_sweep(matrix: Matrix, options: SweepOptions, progress: Progress) -> Path:
    """Returns the run's folder. The report is written however the sweep ends."""
    if not (chosen := matrix.select(options.environments, options.models)):
        raise UserError("The matrix excludes every cell that --env and --model select.")
    chosen = matrix.share(chosen, options.run.shard) if options.run.shard else chosen
    earlier = _read_baselines(options)
    nights, is_night = earlier.places if earlier else (), bool(earlier or options.gate)
    with open_engine(matrix, chosen, options.run, progress, nights) as (engine, folder):
        run, pool, ids = engine.run, engine.environments, {spec.id for spec in chosen}
        run.planned, run.has_history = [spec.id for spec in matrix.cells], bool(options.history)
        publisher = Publisher(engine, folder, options.run.with_source, options.history, is_night)
        with publisher.at_end():
            pool.install_all(spec.environment for spec in chosen)
            pooled = {s.environment.name: s.environment for s in matrix.cells if s.model.file}
            engine.meters.consider((spec, pool.record(spec)) for spec in pooled.values())
            metrics = {spec.id: spec.model.measure for spec in chosen}
            cells = earlier.attach(run, metrics) if earlier else {}
            baselines = {s.id: _baseline(engine, s, *cells[s.id]) for s in chosen if s.id in cells}
            request = Request(
                cells=chosen if is_night else matrix.cells,
                pairs=[pair for pair in matrix.pairs() if not is_night or pair[1] in ids],
                metrics=list(METRICS.values()),
                unchosen=frozenset(run.planned) - ids,
                baselines=baselines,
                new_baselines=frozenset(ids - baselines.keys() if options.history else ()),
            )
            # About half of all comparisons may get a script.
            engine.forecast.later = SCRIPT_TRIALS * len(request.pairs) // 2
            engine.compare(request)
            for before, after in request.pairs if is_night and not options.history else ():
                if before not in ids and after not in baselines:
                    reason = f"{after} was not compared. Select {before} with it."
                    run.gaps.append(Gap(cell=after, reason=reason))
            try_scripts(engine, publisher.exporter(), baselines)
            run.finished = is_night or not (options.environments or options.models)
    return folder


def _read_baselines(options: SweepOptions) -> Baselines | None:
    out, against = options.run.out, options.against
    if options.history and against:
        raise UserError("--against and --history each choose what to compare with. Give one.")
    if options.history:
        check_place(options.history, out or RESULTS_ROOT)
        return read_history(options.history).baselines()
    if against and out and out.resolve() in (against.resolve(), against.resolve().parent):
        raise UserError("--against names this run itself. Choose another --out.")
    return Baselines.of_run(against) if against else None


def _baseline(engine: Engine, spec: CellSpec, run: str, cell: Cell) -> Baseline:
    """Where the packages are today's, only its variables, switches and ref are that run's."""
    pool, today, name = engine.environments, spec.environment, f"{cell.environment_key}@{run}"
    record = engine.run.environment_of(cell, run)
    changes = differences(record, Exporter(pool.matrix).export(pool.records[today.name]))
    try:
        if all(change.kind in ("variable", "switch", "code") for change in changes):
            unlocked = record.model_copy(update={"lock": ""})
            then = with_packages_of(today, spec_from_record(name, unlocked, pool.matrix, today))
        else:
            pool.expected[name], then = record, spec_from_record(name, record, pool.matrix, today)
    except UnavailableError:
        then = None
    return Baseline(run, cell, then)
