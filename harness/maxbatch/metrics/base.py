"""What a metric is given, what it must answer, and the rules that all of them share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from maxbatch.matrix.specs import ModelSpec
from maxbatch.results.format import (
    AtOneSize,
    Cell,
    Comparison,
    Growth,
    MetricName,
    Outcome,
    Purpose,
    Status,
    Verdict,
)
from maxbatch.units import show_change

# Seeds wrap around at this. Each takes an import of its own, from which its trials are forked.
HASH_SEEDS = 3
# An earlier run's size is kept while it is no more than this share of every maximum.
CLEAR = 0.85
STORED_TRIALS_STAND = "The baseline could not be run as it was, so its stored trials stand."


class Attempt(NamedTuple):
    """What makes one trial of a cell differ from the next."""

    size: int
    purpose: Purpose = "search"
    seed: int = 0  # orders Python's sets, which can move a graph's buffers and with them the edge
    skip_allocator_retry: bool = False  # do not wait 10 s for memory
    partner: str | None = None  # the measurement of the cell that it is compared with
    steps: int | None = None  # where they are not the cell's own
    watches: bool = False
    records: bool = False
    collects: bool = False
    counts_early: bool = False


@dataclass(eq=False)
class Subject:
    """A cell, with the trials that are done and those that are running."""

    cell: Cell
    model: ModelSpec
    is_stored: bool = False  # a baseline from an earlier run, whose results never change
    can_run: bool = True
    can_skip_allocator_retry: bool = False
    has_cpu_pool: bool = False
    can_record: bool = False  # its framework reports allocations
    becomes_baseline: bool = False
    like: Cell | None = None  # a cell that is expected to have the same bracket
    running: set[Attempt] = field(default_factory=set)
    in_allocator_retry: set[Attempt] = field(default_factory=set)  # those that have fallen asleep
    dozes: bool = False  # one that fell asleep was no OOM

    @property
    def is_busy(self) -> bool:
        """Whether a trial is running that cannot be presumed to run out of memory."""
        return bool(self.running - (set() if self.dozes else self.in_allocator_retry))

    def end(self, attempt: Attempt, outcome: Outcome | None) -> None:
        """One that was cancelled has no outcome."""
        self.dozes |= attempt in self.in_allocator_retry and outcome not in (None, Outcome.OOM)
        self.running.remove(attempt)
        self.in_allocator_retry.discard(attempt)


@dataclass(eq=False)
class Group:
    """Cells that are compared with one another."""

    subjects: list[Subject]
    pairs: list[tuple[Subject, Subject]]
    threshold: float
    resolution: float | int


Order = tuple[Subject, Attempt]


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    change: float | None = None
    witness: int | None = None
    reason: str = ""
    need_change: float | None = None
    need_size: int | None = None
    growth: list[Growth] = field(default_factory=list)
    explained: float | None = None


class Metric(ABC):
    name: MetricName  # also the field of a cell that has its result
    loop = "run_steps"  # the worker's function that runs its trials
    follows_memory = False
    runs_alone = False  # with the machine to itself, and both sides of a pair in turns
    higher_is_better = False
    axis: tuple[str, float]  # of a trend: its unit, and what to multiply a value by

    def applies(self, model: ModelSpec) -> bool:
        return self.name in model.measure

    def next_trials(self, subject: Subject, group: Group) -> list[Attempt]:
        """Those to start now, going by this cell alone."""
        return []

    def abandoned(self, subject: Subject, group: Group) -> set[Attempt]:
        """Running ones whose outcome is of no use."""
        return set()

    def comparing_trials(self, group: Group) -> list[Order]:
        """Those that a verdict still needs. It is asked only while no subject is busy."""
        return []

    def last_fields(self, group: Group) -> list[tuple[Subject, dict[str, Any]]]:
        """The fields that go by a cell's comparisons, once this metric's trials are done."""
        return []

    @abstractmethod
    def summary(self, subject: Subject, group: Group) -> dict[str, Any]:
        """The cell's fields that its trials settle."""

    @abstractmethod
    def judge(self, before: Cell, after: Cell, threshold: float, *, stored: bool) -> Finding:
        """Of two comparable cells. With `stored`, `before` is from an earlier run."""

    @abstractmethod
    def title(self, cell: Cell) -> str: ...

    @abstractmethod
    def number(self, cell: Cell) -> float | None:
        """Its point in a trend."""

    @abstractmethod
    def show(self, number: float) -> str: ...

    @abstractmethod
    def label(self, cell: Cell) -> str:
        """The short answer, of a cell that has this result."""

    @abstractmethod
    def sentence(self, cell: Cell) -> str: ...

    def support(self, comparison: Comparison, before: Cell, after: Cell, old: str, new: str) -> str:
        """What a change rests on. `old` and `new` are the names to call the sides by."""
        return "Every process on each side agreed."

    def side_value(self, comparison: Comparison, cell: Cell, other: Cell) -> str:
        return self.label(cell)

    def change_text(self, comparison: Comparison, before: Cell, after: Cell) -> str:
        return "" if comparison.change is None else show_change(comparison.change)

    def script_size(self, comparison: Comparison, after: Cell) -> int:
        return int(getattr(after, self.name).size)

    def script_confirms(self, before: str, after: str, cell: Cell, threshold: float) -> bool:
        """Given the result that the script printed on each side."""
        return leading_number(after) > leading_number(before) * (1 + threshold)


def leading_number(result: str) -> float:
    try:
        return float(result.partition(" ")[0])
    except ValueError:
        return float("nan")  # which is neither more nor less than anything


def common_size(subject: Subject, group: Group, name: MetricName) -> int | None:
    """The size in `params`, else half the smallest maximum, well clear of any edge.

    An earlier run's size is kept while it is still clear, since a maximum moves a little by itself.
    """
    model = subject.model
    if subject.cell.status is Status.UNAVAILABLE or not (model.size or subject.cell.max):
        return None
    if model.size:
        return model.size
    least = min(s.cell.max for s in group.subjects if s.cell.max and not s.is_stored)
    stored = [getattr(before.cell, name) for before, _ in group.pairs if before.is_stored]
    kept = [result.size for result in stored if result and result.size <= CLEAR * least]
    size = kept[-1] if kept else least // 2
    return max(size - size % model.step, model.step)


def unsearched_status(subject: Subject, problem: str) -> dict[str, Any]:
    """A cell with no search takes its status from its other trials."""
    if subject.model.needs_search or subject.cell.status is not Status.UNFINISHED:
        return {}
    return {"status": Status.FAILED if problem else Status.MEASURED, "reason": problem}


_MUST_MATCH = {
    "device": "kinds of device",
    "device_name": "devices",
    "budget_bytes": "budgets",
    "meter": "meters",
    "threads": "thread counts",
    "search": "searched parameters",
}


def why_not_comparable(before: Cell, after: Cell) -> str | None:
    for cell in (before, after):
        if not cell.status.has_result:
            return f"{cell.id} has no result: {cell.status}."
    return mismatch_reason(before, after)


def mismatch_reason(before: Cell, after: Cell) -> str | None:
    """The model's code is not among these: an edit to it is a change to be judged."""
    for name, words in _MUST_MATCH.items():
        if getattr(before, name) != getattr(after, name):
            return f"They were measured with different {words}."
    if len({before.instructions, after.instructions} - {None}) > 1:
        return "They were measured on processors with different vector instructions."
    for name in before.params.keys() & after.params.keys() if before.model == after.model else ():
        values = before.params[name], after.params[name]
        # Text is private, so a stored run cannot say whether it was the same.
        if values[0] != values[1] and all(isinstance(value, int | float) for value in values):
            return "They were measured with different parameters."
    return None


def size_mismatch(before: AtOneSize | None, after: AtOneSize | None) -> str | None:
    if not before or not after:
        return "It was not measured at a size that fits in both."
    return "They were measured at different sizes." if before.size != after.size else None
