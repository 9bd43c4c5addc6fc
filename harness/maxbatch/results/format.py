"""results.json. docs/results.md describes each field.

Any field that can hold the user's words is `Text` or `Values`, and is scrubbed as it is written.
"""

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
    resident_bytes: int | None = None
    seconds: float
    message: Text = ""
    log: Text = ""
    refused: Allocation | None = None
    before_build: bool = False
    partner: str | None = None
    samples: Samples | None = None
    step_seconds: list[float] = []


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
    threads: int | None = None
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
    imports: Values = {}
    conditions: str = ""
    measurement: str = ""

    def trials_for(self, purpose: Purpose, partner: "Cell | None" = None) -> list[Trial]:
        wanted = partner.measurement if partner else None
        return [t for t in self.trials if t.purpose == purpose and t.partner == wanted]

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


class Change(BaseModel):
    kind: str
    name: str
    before: Text | None
    after: Text | None


class Window(BaseModel):
    before: str
    after: str


class Culprit(BaseModel):
    changes: list[Change]
    direction: Literal["regression", "improvement"]
    skipped: list[str] = []
    nightly: Window | None = None
    commit: Text | None = None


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
