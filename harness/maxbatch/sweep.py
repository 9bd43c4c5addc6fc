"""A sweep, from matrix to report."""

from dataclasses import dataclass, field
from pathlib import Path

from maxbatch.engine import Progress
from maxbatch.engine.engine import Engine
from maxbatch.engine.group_run import Baseline, Request
from maxbatch.engine.start import RunOptions, open_engine
from maxbatch.environments.commands import UnavailableError
from maxbatch.errors import UserError
from maxbatch.finish import Publisher
from maxbatch.matrix.specs import CellSpec, Matrix
from maxbatch.metrics import METRICS
from maxbatch.publish.baselines import Baselines
from maxbatch.publish.export import Exporter
from maxbatch.publish.history import read_history
from maxbatch.publish.rebuild import spec_from_record, with_packages_of
from maxbatch.results.differences import differences
from maxbatch.results.format import Cell, Gap
from maxbatch.results.store import load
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
    earlier, nights = _read_baselines(options)
    is_night = bool(earlier or options.gate)
    with open_engine(matrix, chosen, options.run, progress, nights) as (engine, folder):
        run, pool, ids = engine.run, engine.environments, {spec.id for spec in chosen}
        run.planned, run.has_history = [spec.id for spec in matrix.cells], bool(options.history)
        publisher = Publisher(engine, folder, options.run.with_source, options.history, is_night)
        with publisher.at_end():
            pool.install_all(spec.environment for spec in chosen)
            pooled = {s.environment.name: s.environment for s in matrix.cells if s.model.file}
            engine.meters.consider((spec, pool.record(spec)) for spec in pooled.values())
            baselines = _baselines(engine, earlier, chosen) if earlier else {}
            request = Request(
                cells=chosen if is_night else matrix.cells,
                pairs=[pair for pair in matrix.pairs() if not is_night or pair[1] in ids],
                metrics=list(METRICS.values()),
                unchosen=frozenset(run.planned) - ids,
                baselines=baselines,
                new_baselines=frozenset(ids - baselines.keys() if options.history else ()),
            )
            engine.compare(request)
            for before, after in request.pairs if is_night and not options.history else ():
                if before not in ids:
                    reason = f"{after} was not compared, since {before} was not measured with it."
                    run.gaps.append(Gap(cell=after, reason=reason))
            try_scripts(engine, publisher.exporter(), baselines)
            run.finished = is_night or not (options.environments or options.models)
    return folder


def _read_baselines(options: SweepOptions) -> tuple[Baselines | None, list[str]]:
    """Also gives the ids of the history's nights."""
    out = options.run.out
    if options.history and options.against:
        raise UserError("--against and --history each choose what to compare with. Give one.")
    if options.history:
        if (out or Path("results")).resolve().is_relative_to(options.history.resolve()):
            raise UserError("--history gets a public copy of each run. Give an --out outside it.")
        history = read_history(options.history)
        return history.baselines(), history.index.nights
    if options.against and out and out.resolve() in (p := options.against.resolve(), p.parent):
        raise UserError("--against names this run itself. Choose another --out.")
    earlier = options.against and load(options.against)
    return (Baselines.of_run(earlier), [earlier.id]) if earlier else (None, [])


def _baselines(engine: Engine, earlier: Baselines, chosen: list[CellSpec]) -> dict[str, Baseline]:
    cells = earlier.attach(engine.run, {spec.id: spec.model.measure for spec in chosen})
    specs = (spec for spec in chosen if spec.id in cells)
    return {s.id: _baseline(engine, earlier.runs[s.id], cells[s.id], s) for s in specs}


def _baseline(engine: Engine, run: str, cell: Cell, spec: CellSpec) -> Baseline:
    pool, today = engine.environments, spec.environment
    record = engine.run.earlier[run].environments[cell.environment_key]
    name = f"{cell.environment_key}@{run}"
    changes = differences(record, Exporter(pool.matrix).export(pool.records[today.name]))
    try:
        if all(change.kind in ("variable", "switch") for change in changes):
            unlocked = spec_from_record(
                name, record.model_copy(update={"lock": ""}), pool.matrix, today
            )
            return Baseline(run, cell, with_packages_of(today, unlocked))
        pool.expected[name] = record
        return Baseline(run, cell, spec_from_record(name, record, pool.matrix, today))
    except UnavailableError:
        return Baseline(run, cell, None)
