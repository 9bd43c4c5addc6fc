"""A history: a folder of runs, and what was accepted in it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.results.format import Cell, Run, Trial, Verdict
from maxbatch.results.scrub import Scrubber
from maxbatch.results.store import RESULTS, load_as, write_whole

ACCEPTED = "accepted.json"
MOST_WHY = 2000


class Acceptance(BaseModel):
    run: str
    cells: list[str]
    why: str
    at: datetime


class _Outline(Cell):
    trials: list[Trial] = Field([], validation_alias="not read")


class Night(Run):
    """A run without its trials, which are most of it."""

    cells: list[_Outline] = Field([])  # type: ignore[assignment]
    earlier: dict[str, None] = Field({}, validation_alias="not read")  # type: ignore[assignment]


_ACCEPTANCES = TypeAdapter(list[Acceptance])


@dataclass(frozen=True)
class History:
    folder: Path
    nights: list[Night]  # oldest first
    places: dict[str, Path]  # by run id
    accepted: list[Acceptance]

    def before(self, run: Run) -> list[Night]:
        return [n for n in self.nights if n.id != run.id and n.started <= run.started]

    def why(self, run: str, cell: str) -> str:
        """Empty unless that cell of that run was accepted."""
        return next((a.why for a in self.accepted if a.run == run and cell in a.cells), "")


def read_history(folder: Path) -> History:
    if (folder / RESULTS).exists() or folder.is_file():
        raise UserError(f"{folder} is not a folder of runs. For one run, use --against.")
    nights = {file.parent: load_as(Night, file) for file in folder.glob(f"*/{RESULTS}")}
    nights = {place: night for place, night in nights.items() if not (night.shard or night.task)}
    try:
        file = folder / ACCEPTED
        accepted = _ACCEPTANCES.validate_json(file.read_bytes()) if file.exists() else []
    except ValidationError as error:
        raise UserError(f"{file} is damaged: {error.errors()[0]['msg']}.") from None
    places = {night.id: place for place, night in nights.items()}
    return History(folder, sorted(nights.values(), key=lambda n: n.started), places, accepted)


def add_run(history: History, run: Run) -> None:
    """`run` is as stored, and so already scrubbed. Its trends can be drawn again."""
    place = history.places.get(run.id) or history.folder / Path(run.id).name.lstrip(".")
    place.mkdir(parents=True, exist_ok=True)
    write_whole(place / RESULTS, run.model_dump_json(exclude={"trends"}) + "\n")


def accept(folder: Path, why: str) -> Acceptance:
    """Makes the newest run the baseline of each cell that failed the gate in it, and no other."""
    if not why.strip() or len(why) > MOST_WHY:
        raise UserError(f"--why takes a reason, of at most {MOST_WHY:,} characters.")
    if not read_history(folder).nights:
        raise UserError(f"{folder} is not a history: it has no runs in it.")
    with lock(folder / ".lock"):
        history = read_history(folder)
        night = history.nights[-1]
        measured = {cell.id for cell in night.cells if cell.status.has_result}
        cells = {
            each.after.cell
            for each in night.comparisons
            if each.before.run != night.id
            and each.verdict not in (Verdict.UNCHANGED, Verdict.IMPROVEMENT)
            and each.after.cell in measured
            and not history.why(night.id, each.after.cell)
        }
        if not cells:
            raise UserError(f"The newest run, {night.id}, has nothing to accept.")
        reason = Scrubber().text(why.strip())
        new = Acceptance(run=night.id, cells=sorted(cells), why=reason, at=datetime.now(UTC))
        text = _ACCEPTANCES.dump_json([*history.accepted, new], indent=1).decode()
        write_whole(folder / ACCEPTED, text + "\n")
    return new
