"""Makes one run of several: the shards of a sweep, or parts of a matrix measured apart."""

from collections import Counter
from collections.abc import Sequence

from maxbatch.errors import UserError
from maxbatch.matrix.specs import cell_id
from maxbatch.metrics.plan import compare
from maxbatch.results.differences import differences
from maxbatch.results.digest import digest
from maxbatch.results.format import Cell, Run, Status, Verdict

_SHARED = {"maxbatch", "matrix", "matrix_id", "baseline", "threshold", "machine"}


def merge(parts: Sequence[Run]) -> Run:
    distinct = {run.id: run for run in parts}
    parts = sorted(distinct.values(), key=lambda run: (run.shard or (), run.started))
    first = parts[0]
    if len(parts) == 1 and not first.shard:
        return first
    _check_parts(parts)
    content = [(part.id, [cell.measurement_id for cell in part.cells]) for part in parts]
    run = Run(
        **first.model_dump(include=_SHARED),
        id=f"{first.id.rsplit('-', 1)[0]}-{digest(content)[:6]}",
        with_source=any(part.with_source for part in parts),
        started=min(part.started for part in parts),
        finished=all(part.finished for part in parts),
        planned=list(dict.fromkeys(name for part in parts for name in part.planned)),
        has_history=all(part.has_history for part in parts),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
    for number, part in enumerate(parts, 1):
        _add(run, part, f"shard {part.shard[0]}" if part.shard else f"run {number}")
    missing = []
    if first.shard:
        count, present = first.shard[1], {part.shard for part in parts}
        missing = [
            f"shard {n} of {count}" for n in range(1, count + 1) if (n, count) not in present
        ]
    elif run.planned:  # a part is never the whole matrix, so only together can they be finished
        settled = {cell.id for cell in run.cells if cell.status is not Status.UNFINISHED}
        run.finished, missing = True, [name for name in run.planned if name not in settled]
    if missing:
        run.finished = False
        run.notes.append(f"Missing: {', '.join(missing)}.")
    if len(devices := _devices(run.cells)) > 1:
        run.notes.append(f"Nothing is compared across its unlike hardware: {'; '.join(devices)}.")
    _judge_across(run)
    return run


def _devices(cells: Sequence[Cell]) -> list[str]:
    """Unlike processors can have one name."""
    kinds = {(c.device_name, c.instructions) for c in cells if c.instructions is not None}
    counts = Counter(name for name, _ in kinds)
    unlike = {f"{name} with {has or 'no AVX'}" for name, has in kinds if counts[name] > 1}
    return sorted(unlike | {cell.device_name for cell in cells if counts[cell.device_name] < 2})


def _check_parts(parts: Sequence[Run]) -> None:
    first = parts[0]
    seen: dict[str, str] = {}
    for part in parts:
        counts = [run.shard and run.shard[1] for run in (first, part)]
        if (first.baseline, first.threshold) != (part.baseline, part.threshold) or (
            any(counts) and (counts[0], first.layout) != (counts[1], part.layout)
        ):
            raise UserError(f"{first.id} and {part.id} are not parts of one sweep of one matrix.")
        for cell in part.cells:
            if seen.setdefault(cell.id, part.id) != part.id:
                raise UserError(
                    f"{seen[cell.id]} and {part.id} both measured {cell.id}, so they cannot be "
                    "merged. To compare two runs, use 'sweep --against'."
                )


def _add(run: Run, part: Run, label: str) -> None:
    for cell in part.cells:
        record = part.environment_of(cell)
        cell.record = ""
        # A moving version such as `nightly` can differ between shards that start hours apart.
        if differences(run.environments.setdefault(cell.environment, record), record):
            cell.record = f"{cell.environment} ({label})"
            run.environments[cell.record] = record
    part.rename(run.id)
    for name, earlier in part.earlier.items():
        if (known := run.earlier.setdefault(name, earlier)) is not earlier:
            known.cells += earlier.cells
            known.environments |= earlier.environments
    run.cells += part.cells
    run.comparisons += part.comparisons
    run.gaps += [gap for gap in part.gaps if gap not in run.gaps]
    run.culprits += part.culprits
    run.scripts += part.scripts


def _judge_across(run: Run) -> None:
    """Cells that were measured apart have no witness, so brackets that lie apart are undecided."""
    cells = {cell.id: cell for cell in run.cells}
    judged = {(c.before.cell, c.after.cell) for c in run.comparisons if c.before.run == run.id}
    for after in run.cells:
        before = cells.get(cell_id(after.model, run.baseline))
        if before and before is not after and (before.id, after.id) not in judged:
            found = compare(run, before, after)
            for each in found if _ran_other_code(before, after) else ():
                each.verdict, each.growth = Verdict.NOT_COMPARABLE, []
                each.change = each.need_change = each.explained = None
                each.reason = "They were measured with different model files."
            run.comparisons += found
            run.gaps = [gap for gap in run.gaps if gap.baseline or gap.cell != after.id]


def _ran_other_code(before: Cell, after: Cell) -> bool:
    """A private model's hash is salted, so it tells only where one machine made both."""
    salts = {cell.model_hash.rpartition(":")[0] for cell in (before, after)}
    return len(salts) == 1 and before.model_hash != after.model_hash
