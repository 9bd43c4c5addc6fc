"""The records of a run. docs/results.md describes each field.

The engine fills them with all that it knows. publish/export.py decides what results.json gets.
"""

import json
import math
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

FORMAT = 1
# Stands for a value that was withheld. Runs of 0.2 have <secret>.
PRIVATE = "<private>"
# An optimizer's state appears in the first step, so the second is the first at full size.
LEAST_STEPS = 3

DeviceKind = Literal["cpu", "gpu"]
MeterName = Literal["allocator", "process"]
MetricName = Literal["max", "need", "leak", "time"]
LeakVerdict = Literal["leak", "garbage", "none", "inconclusive"]
Purpose = Literal["profile", "search", "witness", MetricName]
Role = Literal["weights", "optimizer", "activations", "gradients", "workspace", "data"]
Numbers = Literal["same", "rounding", "changes"]  # what may become of those that training computes
GrowthKind = Literal["new", "larger", "held_longer"]


def is_withheld(value: object) -> bool:
    return "<private" in str(value) or "<secret>" in str(value)


def _stored_as(name: str, default: Any) -> Any:
    return Field(default, validation_alias=name, serialization_alias=name)


class Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Outcome(StrEnum):
    FIT = "fit"
    OOM = "oom"
    TIMEOUT = "timeout"
    CRASH = "crash"
    ERROR = "error"

    @property
    def is_answer(self) -> bool:
        """Whether it tells anything of memory."""
        return self in (Outcome.FIT, Outcome.OOM)


class Status(StrEnum):
    MEASURED = "measured"
    NOTHING_FITS = "nothing_fits"
    AT_LIMIT = "at_limit"
    LIMITED = "limited"
    UNAVAILABLE = "unavailable"
    FAILED = "failed"
    UNFINISHED = "unfinished"

    @property
    def has_result(self) -> bool:
        return self not in (Status.UNAVAILABLE, Status.FAILED, Status.UNFINISHED)


class Verdict(StrEnum):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    UNCHANGED = "unchanged"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not_comparable"

    @property
    def is_change(self) -> bool:
        return self in (Verdict.REGRESSION, Verdict.IMPROVEMENT)


class Gpu(Record):
    name: str
    memory_bytes: int
    capability: str
    driver: str


class Machine(Record):
    processor: str
    cores: int
    memory_bytes: int
    system: str
    gpu: Gpu | None = None


class BudgetCheck(Record):
    """Whether one environment kept to one budget under one meter."""

    meter: MeterName
    budget_bytes: int
    result: Literal["holds", "ignored", "broken"]
    reason: str = ""


class Environment(Record):
    python: str = ""
    packages: dict[str, str] = {}
    lock: str = ""
    as_of: datetime | None = None
    variables: dict[str, Any] = {}
    framework: str | None = None
    commit: str = ""  # of the user's own repository, where it has a `ref`
    switches: dict[str, str] = {}
    preludes: list[str] = []  # the remedies whose lines ran before each model
    cuda: dict[str, Any] = {}
    asked: dict[str, str] = {}
    notes: list[str] = []
    facts: dict[str, Any] = {}
    budget_checks: list[BudgetCheck] = _stored_as("proofs", [])
    problem: str = ""
    log: str = ""  # what the installer said of the problem
    spec_hash: str = _stored_as("request", "")
    cache_key: str = _stored_as("conditions", "")

    def sources(self) -> dict[str, str]:
        """The packages that came from a folder, a wheel or a URL, each with where from."""
        return dict(line.split(" @ ", 1) for line in self.lock.splitlines() if " @ " in line)


class Allocation(Record):
    """The request that an allocator refused."""

    shape: list[int] | None = None
    dtype: str | None = None
    bytes: int | None = None
    is_rounded: bool = False  # the log gave a figure such as 1.76GiB


class Chunks(Record):
    count: int
    bytes: int  # of each


class OomDiagnosis(Record):
    """What the allocator said as it refused a request."""

    cause: Literal["full", "fragmented", "too_large", "crowded", "unknown"] = "unknown"
    requested_bytes: int | None = None
    is_rounded: bool = False
    limit_bytes: int | None = None
    in_use_bytes: int | None = None
    op: str | None = None
    during: Literal["forward", "backward", "update"] | None = None
    largest: list[Chunks] = []
    map: str | None = None
    lines: list[str] = []


class Samples(Record):
    """Memory between steps. `at` counts steps, or seconds for a command."""

    at: list[int | float] = []
    resident: list[int] = []
    device: list[int] = []  # the pool, or for a command the card; empty without a reading


class Pile(Record):
    """What Python gained over some steps. With no `name`, all that is not named."""

    fate: Literal["kept", "garbage"]
    by: Literal["type", "place"]
    name: str
    count: int
    bytes: int
    steps: int


class Line(Record):
    """`fixed_bytes + bytes_per_sample * size**power`."""

    fixed_bytes: int
    bytes_per_sample: int | float
    power: int | float = 1

    @classmethod
    def rounded(cls, fixed: float, per_sample: float, power: float) -> Self:
        short = round(per_sample) if per_sample >= 1e5 else float(f"{per_sample:.6g}")
        return cls(fixed_bytes=round(fixed), bytes_per_sample=short, power=power)

    def at(self, size: float) -> float:
        return self.fixed_bytes + self.bytes_per_sample * math.pow(size, self.power)

    def edge(self, budget: int) -> float:
        """The unrounded size at which it meets the budget."""
        room = max(budget - self.fixed_bytes, 0)
        return (
            math.pow(room / self.bytes_per_sample, 1 / self.power)
            if self.bytes_per_sample
            else math.inf
        )


class Need(Line):
    """A fit to profiles. Its own line is that of one of its `processes`."""

    source: Literal["allocations", "peaks"]
    processes: list[Line]
    asked: Line | None = None  # all that a step asks for, in the process that asked least
    noise: float = 0  # by what share the best process's edge lies over the worst one's
    is_steady: bool = False  # nothing that ran has an order that varies

    def is_of(self, line: Line) -> bool:
        return all(getattr(self, name) == value for name, value in line)

    def log_edges(self, budget: int) -> list[float]:
        return [math.log(max(line.edge(budget), 1e-9)) for line in self.processes]


class Part(Line):
    """Tensors of one kind of layer, role and op. With no `layer`, of all those not named."""

    kind: str
    role: Role
    op: str = ""
    layer: str = ""
    tensors: int
    layers: int


class Curve(Record):
    """Memory over a step, of one kind of layer or, with no `kind`, of everything."""

    kind: str
    fixed_bytes: list[int]
    growing_bytes: list[int]


class MemoryUse(Record):
    """What takes the memory, at the `size` where the need meets the budget."""

    size: int
    at_peak: list[Part]
    in_step: list[Part]  # all that the step makes, whether or not it lives to the peak
    curves: list[Curve]


class Growth(Record):
    name: str
    op: str
    before_bytes: int
    after_bytes: int
    kind: str = ""
    role: Role
    how: GrowthKind  # said of the side that has more
    layers: int
    more_tensors: int  # that it has at the peak

    @property
    def difference(self) -> int:
        return self.after_bytes - self.before_bytes


class Trial(Record):
    size: int
    purpose: Purpose
    outcome: Outcome
    peak_bytes: int | None = None
    steady_peak_bytes: int | None = None
    resident_bytes: int | None = None
    seconds: float
    message: str = ""  # in maxbatch's own words
    log: str = ""
    refused: Allocation | None = None
    autopsy: OomDiagnosis | None = None
    before_build: bool = False
    skip_allocator_retry: bool = _stored_as("hasty", False)
    seed: int | None = None
    partner: str | None = None
    samples: Samples | None = None
    collects: bool = False  # its garbage, before each sample
    counts_early: bool = False  # Python's objects, before a cache has filled
    piles: list[Pile] = []
    step_seconds: list[float] = []
    steps: int | None = None  # that it ran, or had begun when it failed
    watches: bool = False  # it went on, to see whether the peak would rise
    peak_step: int | None = None  # the last in which it did
    records: bool = False
    profile: SkipJsonSchema[Any] = Field(default=None, exclude=True)  # the journal keeps it

    def need_bytes(self, device: DeviceKind) -> int | None:
        """The peak, without the room that autotuning takes on a GPU only because it is there."""
        return (device == "gpu" and self.steady_peak_bytes) or self.peak_bytes


class AtOneSize(Record):
    """The result of a metric that is measured at one size."""

    size: int
    reason: str = ""  # why there is no answer


class Leak(AtOneSize):
    verdict: LeakVerdict
    memory: Literal["resident", "device"] = "resident"
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None
    low: float | None = None
    high: float | None = None
    exhausted_at: int | None = None
    ran_out_at: int | None = None
    piled_bytes: int | None = None  # the most that memory rose after the first steps
    is_rising: bool = False  # it still was at the end
    piles: list[Pile] = []

    @property
    def rate(self) -> float:
        return self.bytes_per_step or self.bytes_per_second or 0


class Timing(AtOneSize):
    median: float | None = None
    q1: float | None = None
    q3: float | None = None
    processes: int = 0


class Cell(Record):
    id: str
    environment: str
    record: str = ""  # its key in `environments`, where merged shards differ
    model: str
    command: list[str] = []
    args: list[str] = []
    batch_place: str = ""  # where a script's batch was set
    params: dict[str, Any] = {}
    search: str = "batch"
    step: int = 1
    model_hash: str
    device: DeviceKind
    device_name: str
    instructions: str | None = None  # a CPU's vector instructions. Older runs lack them
    meter: MeterName
    budget_bytes: int
    imitates: str = ""
    threads: int | None = None
    settings: dict[str, Any] = {}
    libraries: list[str] = []
    status: Status = Status.UNFINISHED
    reason: str = ""
    max: int | None = None
    first_oom: int | None = None
    exponent: float | None = None
    need: Need | None = None
    use: MemoryUse | None = None
    steps: int = LEAST_STEPS
    is_serial: bool = False  # nothing could free memory while a request waits, so none need wait
    measure: list[MetricName] = []
    require: int | None = None
    timeout: float
    outside_pool: str = ""
    duration: float | None = None
    leak: Leak | None = None
    time: Timing | None = None
    trials: list[Trial] = []
    cut_short: list[int] = []  # sizes whose trials were ended, since a smaller one had failed
    imports: dict[str, Any] = {}
    cache_key: str = _stored_as("conditions", "")
    measurement_id: str = _stored_as("measurement", "")

    def trials_for(self, purpose: Purpose, partner: "Cell | None" = None) -> list[Trial]:
        wanted = partner.measurement_id if partner else None
        return [t for t in self.trials if t.purpose == purpose and t.partner == wanted]

    @property
    def environment_key(self) -> str:
        return self.record or self.environment

    def metrics(self) -> list[MetricName]:
        """Those asked for. A run of 0.2 does not say, and has those that gave a result."""
        found = [name for name in get_args(MetricName) if getattr(self, name) is not None]
        return self.measure or found or ["max"]

    def step_seconds(self) -> list[float]:
        """Every timed step, of all processes."""
        size = self.time.size if self.time else None
        return [s for trial in self.trials if trial.size == size for s in trial.step_seconds]

    def leak_samples(self) -> list[Samples]:
        """Of the processes that show what a user would meet."""
        size = self.leak.size if self.leak else None
        trials = (t for t in self.trials_for("leak") if t.size == size and not t.collects)
        return [trial.samples for trial in trials if trial.samples]

    def is_final(self, trial: Trial) -> bool:
        """Whether no wait for memory could have changed its outcome."""
        return self.is_serial or not trial.skip_allocator_retry

    @property
    def misses_requirement(self) -> bool:
        tried = [t for t in self.trials_for("search") if t.size == self.require]
        failed = any(t.outcome is not Outcome.FIT and self.is_final(t) for t in tried)
        return self.max is not None and (self.max < (self.require or 0) or failed)


class CellReference(Record):
    run: str
    cell: str


class Comparison(Record):
    before: CellReference
    after: CellReference
    metric: MetricName
    verdict: Verdict
    change: float | None = None
    witness: int | None = None
    need_change: float | None = None
    need_size: int | None = None  # at which that and `growth` are given
    growth: list[Growth] = []
    explained: float | None = None  # the share of the change in need that `growth` adds up to
    reason: str = ""
    since: datetime | None = None  # of a regression that an earlier night already showed
    accepted: str = ""

    @property
    def rests_on_need(self) -> bool:
        """Whether the need alone shows it, so that the two largest sizes may well be the same."""
        return self.metric in ("max", "need") and not self.witness and self.need_change is not None


class Gap(Record):
    """A comparison that a gate needs, and that was not made."""

    cell: str
    reason: str
    baseline: str = ""  # the id of the run that has, or had, the cell's baseline
    accepted: str = ""


class Change(Record):
    kind: str
    name: str
    before: str | None
    after: str | None


class Window(Record):
    before: str
    after: str
    link: str = ""


class Culprit(Record):
    changes: list[Change]
    direction: Literal["regression", "improvement"]
    skipped: list[str] = []
    nightly: Window | None = None
    commit: str | None = None
    subject: str = ""
    link: str = ""
    model: str = ""
    metric: MetricName = "max"
    change: float | None = None
    share: float | None = None
    moved: list[Change] = []
    notes: list[str] = []


class Mark(Record):
    """One version on a bisection's timeline."""

    label: str
    side: Literal["before", "after", "skipped", "untried"]
    cell: str | None = None
    reason: str = ""


class Timeline(Record):
    title: str
    marks: list[Mark]


class Remedy(Record):
    name: str
    how: str  # the lines to type
    max: int
    change: float | None = None
    step_change: float | None = None
    recovers: bool
    numbers: Numbers
    summary: str
    cell: str


class Tried(Record):
    """A remedy that was no help."""

    name: str
    reason: str


class Recovery(Record):
    cell: str
    target: int
    tried: list[Tried] = []


class Nightly(Record):
    """Whether the newest nightly build still has an investigated regression."""

    packages: dict[str, str] = {}  # the nightly builds that were tried, with their versions
    has_fault: bool | None = None  # None where that could not be told
    cell: str = ""
    reason: str = ""  # why it could not


class Snippet(Record):
    """A few lines that print the peak memory and need no budget, as they ran."""

    text: str
    setup: dict[str, str] = {}  # for each side, the shell lines that make its environment
    printed: dict[str, str] = {}


class Script(Record):
    """A standalone reproduction, as it ran."""

    before: CellReference
    after: str
    metric: MetricName
    name: str
    text: str
    needs: list[str] = []
    printed: dict[str, str] = {}
    confirmed: bool = False
    snippet: Snippet | None = None


class TrendStep(Record):
    position: int  # in the trend's values
    at: datetime
    verdict: Verdict
    before: float | None
    after: float | None
    changes: list[Change]
    more: int = 0
    accepted: str = ""


class Trend(Record):
    cell: str
    metric: MetricName
    values: list[float] = []
    steps: list[TrendStep] = []


class Earlier(Record):
    """The part of an earlier run that this one is compared with, and its witnesses since."""

    started: datetime
    environments: dict[str, Environment] = {}
    cells: list[Cell] = []


class Run(Record):
    format: int = FORMAT
    id: str
    maxbatch: str
    matrix: str
    matrix_id: str
    started: datetime
    finished: bool = False
    baseline: str
    threshold: float
    machine: Machine
    notes: list[str] = []
    environments: dict[str, Environment] = {}
    cells: list[Cell] = []
    comparisons: list[Comparison] = []
    gaps: list[Gap] = []
    culprits: list[Culprit] = []
    timelines: list[Timeline] = []
    recovery: Recovery | None = None
    remedies: list[Remedy] = []
    nightly: Nightly | None = None
    scripts: list[Script] = []
    shard: tuple[int, int] | None = None
    layout: str = ""
    planned: list[str] = []  # the ids of all the matrix's cells, measured or not
    position: int = 0  # among the nights of its history, from 1
    with_source: bool = False
    task: str = ""
    has_history: bool = False
    earlier: dict[str, Earlier] = {}
    trends: list[Trend] = []

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        parts: list[Run | Earlier] = [self, *self.earlier.values()]
        for part in parts:
            for name in {cell.environment_key for cell in part.cells} - part.environments.keys():
                raise ValueError(f"it lacks the environment {name}")
        cells = self.by_side()
        for side in (side for each in self.comparisons for side in (each.before, each.after)):
            if (side.run, side.cell) not in cells:
                raise ValueError(f"it compares {side.cell}, and lacks that cell")
        for name in [x.cell for x in self.remedies] + (
            [self.recovery.cell] if self.recovery else []
        ):
            if (self.id, name) not in cells:
                raise ValueError(f"its remedies name {name}, and it lacks that cell")
        return self

    @property
    def is_investigation(self) -> bool:
        return self.task.startswith("investigate")

    def rename(self, name: str) -> None:
        for side in (side for each in self.comparisons for side in (each.before, each.after)):
            side.run = name if side.run == self.id else side.run
        self.id = name

    def environment_of(self, cell: Cell, run: str = "") -> Environment:
        """`run` is the id of the run that the cell comes from."""
        return self.earlier.get(run, self).environments[cell.environment_key]

    def by_side(self) -> dict[tuple[str, str], Cell]:
        parts: dict[str, Run | Earlier] = {**self.earlier, self.id: self}
        return {(name, cell.id): cell for name, part in parts.items() for cell in part.cells}

    def gating(self) -> list[Comparison]:
        """With a history, only a cell's own course counts, and not what was accepted in it."""
        return [
            each
            for each in self.comparisons
            if not (self.has_history and each.before.run == self.id) and not each.accepted
        ]


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Run.model_json_schema()}
    return json.dumps(schema | {"title": f"maxbatch results, format {FORMAT}"}, indent=1) + "\n"
