"""Finds each cell's bracket, and runs a witness wherever two brackets are apart."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from maxbatch.compare.conditions import obstacle
from maxbatch.compare.size import WITNESS_RUNS, Claim, claim
from maxbatch.matrix.specs import CellSpec
from maxbatch.report.memory import parts
from maxbatch.results.format import Cell, Status
from maxbatch.sweep.bracket import CLOSE, find_bracket, repeats_due
from maxbatch.sweep.earlier import earlier_spec
from maxbatch.sweep.lab import Lab
from maxbatch.sweep.trials import OutsidePoolError, start_trial
from maxbatch.trial.attempt import Attempt


@dataclass(frozen=True)
class Side:
    spec: CellSpec
    cell: Cell
    is_earlier: bool = False

    def runnable(self, lab: Lab) -> CellSpec | None:
        return earlier_spec(lab, self.spec) if self.is_earlier else self.spec


Pair = tuple[Side, Side]


def measure_sizes(lab: Lab, on_change: Callable[[set[str]], None]) -> dict[str, str]:
    """Returns the model families that need the process meter instead, each with its reason.

    `on_change` is given the cells of a model whose brackets are apart, once its witnesses have run.
    """
    cells, selves = lab.cells(), lab.run.earlier_selves()
    sides = {spec.id: Side(spec, cells[spec.id]) for spec in lab.chosen if spec.model.needs_search}
    pairs = [(sides[a], sides[b]) for a, b in lab.matrix.pairs() if a in sides and b in sides]
    pairs += [(Side(s.spec, selves[n][1], True), s) for n, s in sides.items() if n in selves]
    groups: dict[str, tuple[list[Side], list[Pair]]] = defaultdict(lambda: ([], []))
    for side in sides.values():
        groups[side.spec.model.group][0].append(side)
    for pair in pairs:
        if "max" in pair[1].spec.model.measure:
            groups[pair[1].spec.model.group][1].append(pair)
    outside: dict[str, str] = {}

    def search(side: Side) -> None:
        try:
            like = selves[side.spec.id][1] if side.spec.id in selves else None
            find_bracket(lab, side.spec, side.cell, like)
        except OutsidePoolError as error:
            lab.progress.finish(side.cell.id, f"needs the process meter: {error}")
            outside[side.spec.model.family] = str(error)

    def settle(group: tuple[list[Side], list[Pair]]) -> None:
        lab.each(search, [side for side in group[0] if side.cell.status is Status.UNFINISHED])
        settle_pairs(lab, group[1])
        if any(_claim(lab, pair) for pair in group[1]):
            on_change({side.spec.id for side in group[0]})

    lab.each(settle, groups.values())
    return outside


def settle_pairs(lab: Lab, pairs: list[Pair]) -> None:
    """No witness starts until every bracket is steady, since cells share their baseline."""
    while any([_steady(lab, pair) for pair in pairs]):  # noqa: C419 (each must be called)
        pass
    lab.each(lambda pair: _witness(lab, pair), pairs)


def _claim(lab: Lab, pair: Pair) -> tuple[Claim, Side, Side] | None:
    found = claim(pair[0].cell, pair[1].cell, lab.matrix.threshold)
    if found is None:
        return None
    return (found, *pair) if found.better is pair[0].cell else (found, pair[1], pair[0])


def _in_doubt(lab: Lab, pair: Pair) -> Side | None:
    """The side whose `max` would make or hide a verdict, had it fitted by luck."""
    if claimed := _claim(lab, pair):
        found, better, _ = claimed
        close = (found.worse.first_oom or 0) >= CLOSE * (better.cell.max or 0)
        return better if close and not found.trials(better.cell) else None
    if obstacle(pair[0].cell, pair[1].cell):
        return None
    for side, other in (pair, pair[::-1]):
        # The brackets agree, and yet the peaks say that this side needs more for each sample.
        mine, theirs = parts(side.cell), parts(other.cell)
        if mine and theirs and mine[1] >= theirs[1] * (1 + 2 * lab.matrix.threshold):
            return side
    return None


def _steady(lab: Lab, pair: Pair) -> bool:
    """Returns whether a bracket moved. An OOM at the old `max` wins, and the search goes on."""
    side = _in_doubt(lab, pair)
    if not (side and side.cell.first_oom and (size := side.cell.max)):
        return False
    cell = side.cell
    if not repeats_due(cell, size) or not (spec := side.runnable(lab)):
        return False
    find_bracket(lab, spec, cell, steady=True)
    return cell.max != size


def _witness(lab: Lab, pair: Pair) -> None:
    """The sides start in turns, so that a drifting machine favours neither. Nothing is retried."""
    if not (claimed := _claim(lab, pair)):
        return
    found, *sides = claimed
    due = [_seeds_due(found, side.cell) for side in sides]
    specs = [side.runnable(lab) if any(due) else side.spec for side in sides]
    if not (specs[0] and specs[1]):
        return
    task = f"{specs[0].id} against {specs[1].id}"
    lab.progress.update(task, f"witness {found.size}, {WITNESS_RUNS} times a side")
    started = [
        start_trial(lab, spec, side.cell, Attempt(found.size, "witness", seed), partner.cell)
        for seed in range(1, WITNESS_RUNS + 1)
        for spec, side, partner, seeds in zip(specs, sides, sides[::-1], due, strict=True)
        if spec and seed in seeds
    ]
    for pending in started:
        pending.future.result()
    seen = [" ".join(found.outcomes(side.cell)) for side in sides]
    lab.progress.finish(task, f"witness {found.size}: {seen[0]} against {seen[1]}")


def _seeds_due(found: Claim, cell: Cell) -> list[int]:
    """A repeat is worth something only if it is not a replay, so each has another seed."""
    done = {trial.seed or turn for turn, trial in enumerate(found.trials(cell), 1)}
    return [seed for seed in range(1, WITNESS_RUNS + 1) if seed not in done]
