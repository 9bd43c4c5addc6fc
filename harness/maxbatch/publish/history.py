"""A history: a folder of nights, a record of their order and baselines, and what was accepted."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.metrics.plan import compare
from maxbatch.publish.baselines import Baselines
from maxbatch.publish.export import Exporter
from maxbatch.publish.scan import line_with_secret
from maxbatch.results.digest import digest
from maxbatch.results.format import (
    Cell,
    Comparison,
    Earlier,
    Gap,
    Record,
    Run,
    Status,
    Trial,
    Verdict,
)
from maxbatch.results.store import BASELINES, RESULTS, load, load_as, write_whole

ACCEPTED = "accepted.json"
MOST_WHY = 2000

Content = TypeVar("Content")


class Acceptance(Record):
    run: str
    cells: list[str]
    why: str
    at: datetime


class Index(Record):
    nights: list[str]  # ids, in the order in which they were added
    baselines: dict[str, str]  # by cell id


class _Outline(Cell):
    model_config = ConfigDict(validate_by_name=False)
    trials: list[Trial] = Field([], validation_alias="not read")


class _EarlierOutline(Earlier):
    cells: list[_Outline] = Field([])  # type: ignore[assignment]


class Night(Run):
    """A run without its trials, which are most of it."""

    cells: list[_Outline] = Field([])  # type: ignore[assignment]
    earlier: dict[str, _EarlierOutline] = Field({})  # type: ignore[assignment]


def against_baselines(night: Run) -> dict[str, list[Comparison]]:
    """By cell id."""
    judged = defaultdict(list)
    for each in night.comparisons if night.has_history else ():
        if each.before.run != night.id:
            judged[each.after.cell].append(each)
    return judged


@dataclass(frozen=True)
class History:
    folder: Path
    index: Index
    nights: dict[str, Run]  # by id: those that are still there
    places: dict[str, Path]
    accepted: list[Acceptance]

    def before(self, run: Run) -> list[Run]:
        order = self.index.nights
        earlier = order[: order.index(run.id)] if run.id in order else order
        return [self.nights[name] for name in earlier if name in self.nights]

    def why(self, run: str, cell: str) -> str:
        """Empty unless that cell of that run was accepted."""
        return next((a.why for a in self.accepted if a.run == run and cell in a.cells), "")

    def baselines(self) -> Baselines:
        advice = "To start again from this night, run 'maxbatch accept' on the history."
        places = self.places
        return Baselines(
            self.index.baselines, lambda n: load(places[n]) if n in places else None, advice
        )

    def take_in(self, night: Run) -> None:
        """A baseline is a cell's first night, or the last that was accepted or that only improved.

        Each night names the baselines that it was judged by, so one that the index lacks, as in a
        history of 0.2, is taken in by the same rule.
        """
        baselines, judged = self.index.baselines, against_baselines(night)
        self.index.nights.append(night.id)
        gaps = {gap.cell: gap for gap in night.gaps}
        is_of_0_2 = night.has_history and not night.planned  # which dropped baselines unasked
        for name in (
            baselines.keys() - {c.id for c in night.cells} if is_of_0_2 and night.finished else ()
        ):
            del baselines[name]
        baselines |= {name: gap.baseline for name, gap in gaps.items() if gap.baseline}
        for cell in (cell for cell in night.cells if cell.id not in gaps):
            verdicts = {each.verdict for each in judged[cell.id]}
            if verdicts - {Verdict.UNCHANGED} == {Verdict.IMPROVEMENT}:
                baselines[cell.id] = night.id
            elif verdicts:
                baselines[cell.id] = judged[cell.id][0].before.run
            elif cell.status.has_result and (is_of_0_2 or cell.id not in baselines):
                baselines[cell.id] = night.id
        for each in (each for each in self.accepted if each.run == night.id):
            self.move_baselines(night, each.cells)

    def move_baselines(self, night: Run, cells: list[str]) -> None:
        measured = {cell.id for cell in night.cells}
        for name in cells:
            self.index.baselines[name] = night.id
            if name not in measured:
                del self.index.baselines[name]

    def save_index(self) -> None:
        write_whole(self.folder / BASELINES, self.index.model_dump_json(indent=1) + "\n")


def _read(file: Path, kind: type[Content], absent: Content) -> Content:
    try:
        return TypeAdapter(kind).validate_json(file.read_bytes()) if file.exists() else absent
    except ValidationError as error:
        raise UserError(f"{file} is damaged: {error.errors()[0]['msg']}. Restore it.") from None


def _check_place(folder: Path) -> None:
    if (folder / RESULTS).exists() or folder.is_file():
        raise UserError(f"{folder} is not a folder of runs. For one run, use --against.")
    if not folder.resolve().parent.is_dir():
        raise UserError(f"{folder.parent} does not exist, so it has no history. Is it mounted?")


def read_history(folder: Path) -> History:
    _check_place(folder)
    found = {file.parent: load_as(Night, file) for file in sorted(folder.glob(f"*/{RESULTS}"))}
    found = {place: night for place, night in found.items() if not (night.shard or night.task)}
    history = History(
        folder,
        _read(folder / BASELINES, Index, Index(nights=[], baselines={})),
        {night.id: night for night in found.values()},
        {night.id: place for place, night in found.items()},
        _read(folder / ACCEPTED, list[Acceptance], []),
    )
    unlisted = history.nights.keys() - set(history.index.nights)
    for night in sorted(
        map(history.nights.__getitem__, unlisted), key=lambda n: (n.position, n.started)
    ):
        history.take_in(night)
    return history


def join(run: Run, folder: Path) -> History:
    """Judges a public run by the baselines as they now stand, and adds it if it is whole."""
    is_whole = run.finished and not run.shard and not run.task
    _check_place(folder)
    with lock(folder / ".lock") if is_whole else contextlib.nullcontext():
        history = read_history(folder)
        if (stored := history.nights.get(run.id)) and _measured(stored) != _measured(run):
            run.rename(f"{run.id}-{digest(_measured(run))[:6]}")  # its folder was swept again
        if run.id in history.places:
            kept = load(history.places[run.id])
            run.comparisons, run.gaps, run.earlier = kept.comparisons, kept.gaps, kept.earlier
            run.has_history = kept.has_history
            return history
        _judge(run, history)
        if is_whole and run.id not in history.index.nights:
            run.position = len(history.index.nights) + 1
            (place := folder / Path(run.id).name.lstrip(".")).mkdir(exist_ok=True)
            write_whole(place / RESULTS, run.model_dump_json(exclude={"trends"}) + "\n")
            history.take_in(run)
            history.save_index()
    return history


def _measured(run: Run) -> list[tuple[str, str]]:
    return sorted((cell.id, cell.measurement_id) for cell in run.cells)


def _judge(run: Run, history: History) -> None:
    """A baseline that the sweep ran trials on keeps them. Others give no witness."""
    cells, own = {cell.id: cell for cell in run.cells}, run.baseline_cells()
    found = history.baselines().attach(run, {name: c.metrics() for name, c in cells.items()})
    run.comparisons = [each for each in run.comparisons if each.before.run == run.id]
    run.has_history, run.planned = True, run.planned or list(cells)
    for name, cell in found.items():
        source = history.index.baselines[name]
        before = own[name][1] if name in own and own[name][0] == source else cell
        run.earlier[source].cells.append(before)
        if cells[name].status is not Status.UNFINISHED:
            run.comparisons += compare(run, before, cells[name], source)
    run.earlier = {name: Exporter().export(part) for name, part in run.earlier.items()}
    counted = {pair: name for name, night in history.nights.items() for pair in _measured(night)}
    for pair in counted.keys() & _measured(run):
        reason = f"{pair[0]} was not measured again since the night {counted[pair]}. Sweep it anew."
        run.gaps.append(Gap(cell=pair[0], reason=reason))


def accept(folder: Path, why: str) -> Acceptance:
    """Makes the newest night the baseline of each cell that failed the gate in it, and no other."""
    if not why.strip() or len(why) > MOST_WHY:
        raise UserError(f"--why takes a reason, of at most {MOST_WHY:,} characters.")
    if line_with_secret(why):
        raise UserError("--why is published, and seems to hold a secret. Word it without.")
    if not read_history(folder).index.nights:
        raise UserError(f"{folder} is not a history: it has no runs in it.")
    with lock(folder / ".lock"):
        history = read_history(folder)
        if not (night := history.nights.get(newest := history.index.nights[-1])):
            raise UserError(f"The newest night, {newest}, is gone. Sweep again, and then accept.")
        failed = {gap.cell for gap in night.gaps if gap.baseline} | {
            name
            for name, judged in against_baselines(night).items()
            if {each.verdict for each in judged} - {Verdict.UNCHANGED, Verdict.IMPROVEMENT}
        }
        failed -= {cell.id for cell in night.cells if not cell.status.has_result}
        if not (cells := sorted(name for name in failed if not history.why(night.id, name))):
            raise UserError(f"The newest run, {night.id}, has nothing to accept.")
        new = Acceptance(run=night.id, cells=cells, why=why.strip(), at=datetime.now(UTC))
        history.move_baselines(night, cells)
        history.save_index()
        text = TypeAdapter(list[Acceptance]).dump_json([*history.accepted, new], indent=1)
        write_whole(folder / ACCEPTED, text.decode() + "\n")
    return new
