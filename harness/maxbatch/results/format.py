"""results.json. docs/results.md describes each field.

Any field that can hold the user's words is `Text` or `Values`, and is scrubbed as it is written.
"""

import json
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, SerializationInfo

FORMAT = 1


def _scrubbed(value: Any, info: SerializationInfo) -> Any:
    return info.context.value(value) if info.context else value


def _scrubbed_lock(lock: str, info: SerializationInfo) -> str:
    return str(info.context.lock(lock)) if info.context else lock


Text = Annotated[str, PlainSerializer(_scrubbed)]
Values = Annotated[dict[str, Any], PlainSerializer(_scrubbed)]
Lock = Annotated[str, PlainSerializer(_scrubbed_lock)]

DeviceKind = Literal["cpu", "gpu"]
Meter = Literal["allocator", "process"]
Metric = Literal["max", "leak", "time"]
LeakVerdict = Literal["leak", "none", "inconclusive"]
Purpose = Literal["search", "witness", "leak", "time"]


class Outcome(StrEnum):
    FIT = "fit"
    OOM = "oom"
    TIMEOUT = "timeout"
    CRASH = "crash"
    ERROR = "error"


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


class Gpu(BaseModel):
    name: str
    memory_bytes: int
    capability: str
    driver: str


class Machine(BaseModel):
    processor: str
    cores: int
    memory_bytes: int
    system: str
    gpu: Gpu | None = None


class Proof(BaseModel):
    """Whether one environment kept to one budget under one meter."""

    meter: Meter
    budget_bytes: int
    result: Literal["holds", "ignored", "broken"]
    reason: Text = ""


class Environment(BaseModel):
    python: str = ""
    packages: dict[str, str] = {}
    lock: Lock = ""
    as_of: datetime | None = None
    variables: Values = {}
    framework: str | None = None
    switches: dict[str, str] = {}
    cuda: Values = {}
    asked: dict[str, str] = {}
    notes: list[Text] = []
    facts: Values = {}
    proofs: list[Proof] = []
    problem: Text = ""
    request: str = ""
    conditions: str = ""

    def sources(self) -> dict[str, str]:
        """The packages that came from a folder, a wheel or a URL, each with where from."""
        return dict(line.split(" @ ", 1) for line in self.lock.splitlines() if " @ " in line)


class Allocation(BaseModel):
    """The request that an allocator refused."""

    shape: list[int] | None = None
    dtype: str | None = None
    bytes: int | None = None


class Chunks(BaseModel):
    count: int
    bytes: int  # of each


class OomDiagnosis(BaseModel):
    """What the allocator said as it refused a request."""

    cause: Literal["full", "fragmented", "too_large", "crowded", "unknown"] = "unknown"
    requested_bytes: int | None = None
    limit_bytes: int | None = None
    in_use_bytes: int | None = None
    op: Text | None = None
    during: Literal["forward", "backward", "update"] | None = None
    largest: list[Chunks] = []
    map: str | None = None
    lines: list[Text] = []


class Samples(BaseModel):
    """Memory between steps. `at` counts steps, or seconds for a command."""

    at: list[int | float] = []
    resident: list[int] = []
    device: list[int] = []  # the pool, or for a command the card; empty without a reading


class Trial(BaseModel):
    size: int
    purpose: Purpose
    outcome: Outcome
    peak_bytes: int | None = None
    steady_peak_bytes: int | None = None
    resident_bytes: int | None = None
    seconds: float
    message: Text = ""
    log: Text = ""
    refused: Allocation | None = None
    autopsy: OomDiagnosis | None = None
    before_build: bool = False
    hasty: bool = False
    seed: int | None = None
    partner: str | None = None
    samples: Samples | None = None
    step_seconds: list[float] = []

    def need_bytes(self, device: DeviceKind) -> int | None:
        """The peak, without the room that autotuning takes on a GPU only because it is there."""
        return (device == "gpu" and self.steady_peak_bytes) or self.peak_bytes


class Leak(BaseModel):
    verdict: LeakVerdict
    size: int
    memory: Literal["resident", "device"] = "resident"
    bytes_per_step: float | None = None
    bytes_per_second: float | None = None
    low: float | None = None
    high: float | None = None
    exhausted_at: int | None = None
    ran_out_at: int | None = None
    reason: Text = ""


class Timing(BaseModel):
    size: int
    median: float | None = None
    q1: float | None = None
    q3: float | None = None
    processes: int = 0
    reason: Text = ""


class Cell(BaseModel):
    id: str
    environment: str
    record: str = ""  # its key in `environments`, where merged shards differ
    model: str
    command: Annotated[list[str], PlainSerializer(_scrubbed)] = []
    params: Values = {}
    search: str = "batch"
    step: int = 1
    model_hash: str
    device: DeviceKind
    device_name: str
    meter: Meter
    budget_bytes: int
    imitates: str = ""
    threads: int | None = None
    settings: Values = {}
    libraries: list[Text] = []
    status: Status = Status.UNFINISHED
    reason: Text = ""
    max: int | None = None
    first_oom: int | None = None
    exponent: float | None = None
    require: int | None = None
    timeout: float
    outside_pool: str = ""
    duration: float | None = None
    leak: Leak | None = None
    time: Timing | None = None
    trials: list[Trial] = []
    cut_short: list[int] = []  # sizes whose trials were ended, since a smaller one had failed
    imports: Values = {}
    conditions: str = ""
    measurement: str = ""

    def trials_for(self, purpose: Purpose, partner: "Cell | None" = None) -> list[Trial]:
        wanted = partner.measurement if partner else None
        return [t for t in self.trials if t.purpose == purpose and t.partner == wanted]

    @property
    def environment_key(self) -> str:
        return self.record or self.environment

    def metrics(self) -> list[Metric]:
        found: dict[Metric, object] = {"max": self.max, "leak": self.leak, "time": self.time}
        return [metric for metric, value in found.items() if value is not None] or ["max"]

    def step_seconds(self) -> list[float]:
        """Every timed step, of all processes."""
        size = self.time.size if self.time else None
        return [s for trial in self.trials if trial.size == size for s in trial.step_seconds]

    @property
    def misses_requirement(self) -> bool:
        return self.require is not None and self.max is not None and self.max < self.require


class Side(BaseModel):
    run: str
    cell: str


class Comparison(BaseModel):
    before: Side
    after: Side
    metric: Metric
    verdict: Verdict
    change: float | None = None
    witness: int | None = None
    reason: Text = ""
    since: datetime | None = None  # of a regression that an earlier night already showed
    accepted: Text = ""


class Change(BaseModel):
    kind: str
    name: str
    before: Text | None
    after: Text | None


class Window(BaseModel):
    before: str
    after: str
    link: str = ""  # a public repository's, and scrubbing would take its query


class Culprit(BaseModel):
    changes: list[Change]
    direction: Literal["regression", "improvement"]
    skipped: list[str] = []
    nightly: Window | None = None
    commit: Text | None = None
    subject: Text = ""
    link: Text = ""
    model: str = ""
    metric: Metric = "max"
    change: float | None = None
    share: float | None = None
    moved: list[Change] = []
    notes: list[Text] = []


class Mark(BaseModel):
    """One version on a bisection's timeline."""

    label: Text
    side: Literal["before", "after", "skipped", "untried"]
    cell: str | None = None
    reason: Text = ""


class Timeline(BaseModel):
    title: Text
    marks: list[Mark]


class Script(BaseModel):
    """A standalone reproduction. It is scrubbed before it is run, so this is what ran."""

    before: Side
    after: str
    metric: Metric
    name: str
    text: str
    needs: list[Text] = []
    printed: dict[str, Text] = {}
    confirmed: bool = False


class Step(BaseModel):
    position: int  # in the trend's values
    at: datetime
    verdict: Verdict
    before: float | None
    after: float | None
    changes: list[Change]
    more: int = 0
    accepted: Text = ""


class Trend(BaseModel):
    cell: str
    metric: Metric
    values: list[float] = []
    steps: list[Step] = []


class Earlier(BaseModel):
    """The part of an earlier run that this one is compared with, and its witnesses since."""

    started: datetime
    environments: dict[str, Environment] = {}
    cells: list[Cell] = []


class Run(BaseModel):
    format: int = FORMAT
    id: str
    maxbatch: str
    matrix: Text
    matrix_id: str
    started: datetime
    finished: bool = False
    baseline: str
    threshold: float
    machine: Machine
    notes: list[Text] = []
    environments: dict[str, Environment] = {}
    cells: list[Cell] = []
    comparisons: list[Comparison] = []
    culprits: list[Culprit] = []
    timelines: list[Timeline] = []
    scripts: list[Script] = []
    shard: tuple[int, int] | None = None
    layout: str = ""
    task: str = ""
    has_history: bool = False
    earlier: dict[str, Earlier] = {}
    trends: list[Trend] = []

    def environment_of(self, cell: Cell, run: str = "") -> Environment:
        """`run` is the id of the run that the cell comes from."""
        return self.earlier.get(run, self).environments[cell.environment_key]

    def earlier_selves(self) -> dict[str, tuple[str, Cell]]:
        """By cell id, each with the id of its run."""
        return {cell.id: (name, cell) for name, run in self.earlier.items() for cell in run.cells}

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
