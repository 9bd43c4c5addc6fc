"""What a worker is asked, and the events with which it answers. The parent imports this too."""

import json
import math
import os
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple, Union

# A step's peak counts as higher than an earlier one from this factor on.
RISE = 1.03
# A peak that has risen is watched as long again, up to this step. A leak's never stops rising.
MOST_RISING_STEPS = 32
MOST_SAMPLES = 250
# An environment that maxbatch built has this file at its top.
MANIFEST = "maxbatch.json"


class Script(NamedTuple):
    """How to run a file that has no `build`."""

    arguments: List[str] = []
    edits: Dict[str, List[Tuple[int, int, str]]] = {}  # by file: from where, up to where, to what
    batch: int = 0  # the samples that a step must be seen to run, if any
    trains: bool = False
    has_training_loop: bool = False
    fits: int = 0  # the places where it calls Keras's `fit`
    marks_imports: bool = False  # an edit says where they end
    may_put_time_first: bool = False  # so that the batch is the second axis
    is_in_package: bool = False  # it has relative imports


class Prelude(NamedTuple):
    """Lines that run before a model, as if they stood at the top of its file."""

    name: str
    code: str
    check: str = ""  # an expression that is true after the steps if they took effect


class Request(NamedTuple):
    device: str = "cpu"
    framework: Optional[str] = None
    pool_bytes: Optional[int] = None
    threads: Optional[int] = None
    switches: Dict[str, str] = {}
    preludes: Tuple[Prelude, ...] = ()
    skip_allocator_retry: bool = False
    command: Optional[List[str]] = None
    model: Optional[str] = None  # with neither this nor a command, a test allocation
    params: Dict[str, Any] = {}
    script: Optional[Script] = None
    files: Dict[str, str] = {}  # the text to find at these paths
    relocation: Optional[Tuple[str, str]] = None  # a working tree, and the checkout to use instead
    loop: str = "run_steps"  # a function of loops.py
    steps: int = 1
    records: bool = False  # every allocation
    duration: float = 0
    deadline: float = 0
    most_growth: int = 0
    counts_early: bool = False  # Python's objects, before a cache has filled
    turns: Optional[Tuple[int, int, bool]] = None  # the pipes to take and give, and who is first
    channel: int = 0


class Started(NamedTuple):
    facts: Dict[str, str]


class FileUsed(NamedTuple):
    path: str
    use: str  # code, read or written
    digest: str = ""  # none for a file that is not there


class Ready(NamedTuple):
    baseline: int  # the resident memory that the imports took


class Sample(NamedTuple):
    at: float
    resident: int
    pool: Optional[int]


def thinned(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Those that a trial keeps. The last is one of them."""
    return samples[:: -math.ceil(len(samples) / MOST_SAMPLES) or -1][::-1]


class Piled(NamedTuple):
    """What Python gained over some steps."""

    fate: str  # kept, or garbage
    by: str  # type, or place
    name: str
    number: int
    size: int
    steps: int


class Step(NamedTuple):
    """Of a trial that watches its peak: this one begins."""

    number: int
    resident: int  # the most in the steps before it


class Site(NamedTuple):
    """What asked for a block."""

    name: str  # the op's, with its scopes
    op: str
    layer: str
    kind: str  # of layer
    phase: str  # gradient, optimizer, or none


class Block(NamedTuple):
    size: int
    start: float  # only the order of times means anything
    end: float
    site: int
    is_scratch: bool = False  # the op that took it gave it back
    is_aside: bool = False  # a thread took or freed it that runs beside the steps


class Recorded(NamedTuple):
    sites: List[Site]
    blocks: List[Block]  # the pool's, where it reports them
    tensors: List[Block]  # what those hold, where that is something else, as under XLA
    steps: List[float]  # when each began
    is_alone: bool = False  # Python had no other thread
    has_ended: bool = False  # a script did, so there are no later steps
    modules: Dict[str, str] = {}  # the top module that each kind of layer comes from


class PoolUse(NamedTuple):
    """From a process of a command. Without figures, it has a pool that cannot be read."""

    pid: int
    current: Optional[int]
    peak: Optional[int]


class HighWater(NamedTuple):
    """From a process of a command, which is about to start the kernel's mark again."""

    resident: int


class Done(NamedTuple):
    result: str = "fits"  # as a reproduction script prints it
    step_seconds: List[float] = []
    peak_step: int = 0  # the last in which the peak rose, where that was watched
    first_peak: Optional[int] = None
    pool_peak: Optional[int] = None
    pool_used: Optional[bool] = None
    resident_peak: Optional[int] = None
    file_bytes: int = 0  # the most file pages that it left out of that
    has_ended: bool = False  # a script did, by itself
    settings: Dict[str, str] = {}
    libraries: List[str] = []
    modules: List[str] = []  # the top ones that were imported


class Raised(NamedTuple):
    causes: List[str]
    summary: str = ""  # the error's type, or the whole of one that the worker worded
    frames: List[Tuple[str, int, str]] = []  # file, line and source
    libraries: List[str] = []


class Exited(NamedTuple):
    """A command has ended."""

    code: int
    seconds: float
    high_water: int  # its file pages are in it


Event = Union[
    Started,
    FileUsed,
    Ready,
    Sample,
    Piled,
    Step,
    Recorded,
    PoolUse,
    HighWater,
    Done,
    Raised,
    Exited,
]


class WorkerError(Exception):
    """Its text is the worker's own, and so may be published."""


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._file = os.fdopen(descriptor, "w", encoding="ascii")
        self._pid = os.getpid()

    def address(self) -> str:
        """A path by which another process can write to the same pipe."""
        return f"/proc/{self._pid}/fd/{self._file.fileno()}"

    def send(self, event: Event) -> None:
        if os.getpid() != self._pid:  # a process that the model forked does not answer for it
            return
        self._file.write(json.dumps([type(event).__name__, event]) + "\n")
        self._file.flush()
