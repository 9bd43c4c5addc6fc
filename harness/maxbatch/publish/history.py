"""A history: a folder of nights, a record of their order and baselines, and what was accepted."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.publish.baselines import Baselines
from maxbatch.publish.scan import line_with_secret
from maxbatch.results.digest import digest
from maxbatch.results.format import Cell, Comparison, Earlier, Gap, Record, Run, Trial, Verdict
from maxbatch.results.store import BASELINES, RESULTS, load, load_as, write_whole

ACCEPTED = "accepted.json"
MOST_WHY = 2000
UNKNOWN = "(id unknown)"  # a night that was deleted together with the index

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


def _changes(judged: list[Comparison]) -> set[Verdict]:
    return {each.verdict for each in judged} - {Verdict.UNCHANGED}


@dataclass(frozen=True)
class History:
    folder: Path
    index: Index
    nights: dict[str, Run]  # by id: those that are still there
    places: dict[str, Path]
    accepted: list[Acceptance]

    def before(self, run: Run) -> list[Run]:
        earlier = itertools.takewhile(lambda name: name != run.id, self.index.nights)
        return [self.nights[name] for name in earlier if name in self.nights]

    def why(self, run: str, cell: str) -> str:
        """Empty unless that cell of that run was accepted."""
        return next((a.why for a in self.accepted if a.run == run and cell in a.cells), "")

    def baselines(self) -> Baselines:
        advice = "To start again from this night, run 'maxbatch accept' on the history."
        return Baselines(self.index.baselines, self.places, advice)

    def take_in(self, night: Run) -> None:
        """A baseline is a cell's first night, or the last that was accepted or that only improved.

        Each night names the baselines that it was judged by, so the same rule makes the index again
        where it was deleted, and for a history of 0.2.
        """
        baselines, order = self.index.baselines, self.index.nights
        judged, cells = against_baselines(night), {cell.id for cell in night.cells}
        if (
            deleted := night.position - 1 - len(order)
        ) > 0:  # any of those may have been a baseline
            order += [UNKNOWN] * deleted
            baselines |= dict.fromkeys(set(night.planned) - cells, UNKNOWN)
        order.append(night.id)
        if night.has_history and night.finished and not night.planned:  # 0.2 dropped them unasked
            self.move_baselines(night, baselines.keys() - cells)
        named = {name: each[0].before.run for name, each in judged.items()}
        named |= {gap.cell: gap.baseline for gap in night.gaps if gap.baseline}
        baselines |= named
        gaps = {gap.cell for gap in night.gaps}
        for name in {cell.id for cell in night.cells if cell.status.has_result} - gaps:
            is_first = name not in (named if night.has_history else baselines)
            if is_first or _changes(judged[name]) == {Verdict.IMPROVEMENT}:
                baselines[name] = night.id
        for each in (each for each in self.accepted if each.run == night.id):
            self.move_baselines(night, each.cells)

    def move_baselines(self, night: Run, cells: Iterable[str]) -> None:
        """A cell that the night lacks is left with none."""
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
        problem = error.errors()[0]["msg"]
        raise UserError(f"{file} is damaged: {problem}. Restore it, or move it away.") from None


def check_place(folder: Path, out: Path | None = None) -> None:
    """`out` is where a new run's own files will go."""
    if out and out.resolve().is_relative_to(folder.resolve()):
        raise UserError("--history gets a public copy of each run. Give an --out outside it.")
    if (folder / RESULTS).exists() or folder.is_file():
        raise UserError(f"{folder} is not a folder of runs. For one run, use --against.")
    if not folder.resolve().parent.is_dir():
        raise UserError(f"{folder.parent} does not exist, so it has no history. Is it mounted?")


def read_history(folder: Path) -> History:
    found = {file.parent: load_as(Night, file) for file in sorted(folder.glob(f"*/{RESULTS}"))}
    found = {place: night for place, night in found.items() if not (night.shard or night.task)}
    history = History(
        folder,
        _read(folder / BASELINES, Index, Index(nights=[], baselines={})),
        {night.id: night for night in found.values()},
        {night.id: place for place, night in found.items()},
        _read(folder / ACCEPTED, list[Acceptance], []),
    )
    listed = len(history.index.nights)
    for night in sorted(history.nights.values(), key=lambda each: (each.position, each.started)):
        # A night that was restored or copied in is no news, and must not take a baseline back.
        if night.position > listed or not listed:
            history.take_in(night)
    return history


def join(run: Run, folder: Path) -> History:
    """Judges a public run by the baselines as they now stand, and adds it if it is whole."""
    is_whole = run.finished and not run.shard and not run.task
    with lock(folder / ".lock") if is_whole else contextlib.nullcontext():
        history = read_history(folder)
        if (stored := history.nights.get(run.id)) and _measured(stored) != _measured(run):
            run.rename(f"{run.id}-{digest(_measured(run))[:6]}")  # its folder was swept again
        if (stored := history.nights.get(run.id)) and stored.has_history:
            kept = load(history.places[run.id])
            run.comparisons, run.gaps, run.earlier = kept.comparisons, kept.gaps, kept.earlier
            run.has_history = True
            run.notes.append("The history already has this night, and these are its verdicts.")
            return history
        history.baselines().judge(run)
        counted = {pair: night.id for night in history.before(run) for pair in _measured(night)}
        for pair in sorted(counted.keys() & _measured(run)):
            reason = f"{pair[0]} was not measured since the night {counted[pair]}. Sweep it anew."
            run.gaps.append(Gap(cell=pair[0], reason=reason))
        if is_whole and not stored and run.id not in history.index.nights:
            run.position = len(history.index.nights) + 1
            place = folder / Path(run.id).name.lstrip(".")
            if place == folder or (place / RESULTS).exists():
                raise UserError(f"The run '{run.id}' cannot be added: {place} holds another.")
            place.mkdir(exist_ok=True)
            write_whole(place / RESULTS, run.model_dump_json(exclude={"trends"}) + "\n")
            history.take_in(run)
            history.save_index()
    return history


def _measured(run: Run) -> list[tuple[str, str]]:
    return sorted((cell.id, cell.measurement_id) for cell in run.cells)


def accept(folder: Path, why: str) -> Acceptance:
    """Makes the newest night the baseline of each cell that failed the gate in it, and no other."""
    if not why.strip() or len(why) > MOST_WHY:
        raise UserError(f"--why takes a reason, of at most {MOST_WHY:,} characters.")
    if line_with_secret(why):
        raise UserError("--why is published, and seems to hold a secret. Word it without.")
    check_place(folder)
    if not read_history(folder).index.nights:
        raise UserError(f"{folder} is not a history: it has no runs in it.")
    with lock(folder / ".lock"):
        history = read_history(folder)
        if not (night := history.nights.get(newest := history.index.nights[-1])):
            raise UserError(f"The newest night, {newest}, is gone. Sweep again, and then accept.")
        judged = against_baselines(night)
        failed = {name for name in judged if _changes(judged[name]) - {Verdict.IMPROVEMENT}}
        failed |= {gap.cell for gap in night.gaps if gap.baseline}
        failed -= {cell.id for cell in night.cells if not cell.status.has_result}
        if not (cells := sorted(name for name in failed if not history.why(night.id, name))):
            raise UserError(f"The newest run, {night.id}, has nothing to accept.")
        new = Acceptance(run=night.id, cells=cells, why=why.strip(), at=datetime.now(UTC))
        history.move_baselines(night, cells)
        history.save_index()
        text = TypeAdapter(list[Acceptance]).dump_json([*history.accepted, new], indent=1)
        write_whole(folder / ACCEPTED, text.decode() + "\n")
    return new
