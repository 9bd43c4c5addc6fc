"""A few plain lines that show a regression with no budget, and what they must print to count."""

import ast
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from maxbatch.frameworks import FRAMEWORKS, tf_keras
from maxbatch.metrics import METRICS
from maxbatch.results.format import Cell, Comparison, Snippet
from maxbatch.scripts.assemble import ScriptSide, setup_lines
from maxbatch.scripts.inline import Inlined, inline
from maxbatch.trial.variables import THREAD_COUNTS
from maxbatch.units import GIB, MIB

FILE = "snippet.py"
MOST_LINES, MOST_CHARACTERS, MOST_SOURCE = 40, 4000, 2**16
# A reader's machine may be smaller than the budget was.
MODEST_BYTES = 2 * GIB
LEAK_STEPS, TIMED_SECONDS = 1000, 2

PRINTED = re.compile(r"^(?:peak|growth|time): (-?\d+(?:\.\d+)?) (MiB|KiB|ms)[a-z ]*$", re.M)
_TF = "import tensorflow as tf"
_UNITS = {"MiB": MIB, "KiB": 1024, "ms": 1e-3}
# These only make trials repeat more closely.
_STEADYING = "PYTHONHASHSEED", "MALLOC_MMAP_THRESHOLD_", *THREAD_COUNTS
_AT_START = "LD_", "PYTHON", "MALLOC_", "GLIBC_"  # too late once Python runs


class _Gauge(NamedTuple):
    """How to read one kind of memory, in bytes."""

    imports: str
    peak: str
    current: str
    variables: Mapping[str, str] = {}
    reset: str = ""  # autotuning takes what room it finds in the first step


def _tensorflow(device: str, variable: str, reset: str = "") -> _Gauge:
    info = f"tf.config.experimental.get_memory_info('{device}')"
    readings = f"{info}['peak']", f"{info}['current']"
    return _Gauge(_TF, *readings, {variable: "true"}, reset)


_RESIDENT = _Gauge(
    "import resource",
    "resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024",
    "int(open('/proc/self/statm').read().split()[1]) * resource.getpagesize()",
)
_POOLS: dict[tuple[str | None, str], _Gauge] = {
    ("tensorflow", "cpu"): _tensorflow("CPU:0", "TF_CPU_ALLOCATOR_USE_BFC"),
    ("tensorflow", "gpu"): _tensorflow(
        "GPU:0", "TF_FORCE_GPU_ALLOW_GROWTH", "tf.config.experimental.reset_memory_stats('GPU:0')"
    ),
    ("torch", "gpu"): _Gauge(
        "import torch",
        "torch.cuda.max_memory_allocated()",
        "torch.cuda.memory_allocated()",
        reset="torch.cuda.reset_peak_memory_stats()",
    ),
    ("jax", "gpu"): _Gauge(
        "import jax",
        "jax.devices()[0].memory_stats()['peak_bytes_in_use']",
        "jax.devices()[0].memory_stats()['bytes_in_use']",
        {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
}
# A step of these may return before it has run. JAX waits only for arrays that are still held.
_JAX_WAIT = "import jax", ["jax.block_until_ready([{step}, jax.live_arrays()])"]
_WAITS: dict[tuple[str | None, str], tuple[str, list[str]]] = {
    ("tensorflow", "gpu"): (_TF, ["{step}", "tf.test.experimental.sync_devices()"]),
    ("torch", "gpu"): ("import torch", ["{step}", "torch.cuda.synchronize()"]),
    ("jax", "gpu"): _JAX_WAIT,
    ("jax", "cpu"): _JAX_WAIT,
}


class _Reading(NamedTuple):
    """The lines that go around a model's own."""

    imports: list[str]
    variables: Mapping[str, str]
    before_build: list[str]
    after_build: list[str]


@dataclass(frozen=True)
class Case:
    """A regression, and how a snippet shows it."""

    comparison: Comparison
    old: Cell
    new: Cell
    threshold: float

    @property
    def size(self) -> int | None:
        """One that is known to fit. None where no snippet could show the difference."""
        if self.comparison.metric == "leak" and self.new.leak and self.new.leak.verdict != "leak":
            return None  # garbage and a cache have no steady pace
        if self.comparison.metric in ("leak", "time"):
            return METRICS[self.comparison.metric].script_size(self.comparison, self.new)
        new, fits = self.new, self.new.max
        size = self.comparison.need_size if fits is None else fits
        if size and new.search == "batch":
            size = new.step << (max(size // new.step, 1).bit_length() - 1)
            while new.need and new.need.at(size) > MODEST_BYTES and size > new.step:
                if not self._is_plain_at(size // 2, 2 * self.threshold):
                    break
                size //= 2
        return size if size and self._is_plain_at(size, self.threshold / 2) else None

    def _is_plain_at(self, size: int, share: float) -> bool:
        old, new = self.old.need, self.new.need
        return not (old and new) or new.at(size) > old.at(size) * (1 + share)

    def is_shown_by(self, before: str, after: str) -> bool:
        """A peak must rise by half of what was measured at least, so that noise cannot pass."""
        found = [PRINTED.fullmatch(each) for each in (before, after)]
        figures = [float(each[1]) * _UNITS[each[2]] for each in found if each]
        if len(figures) < len(found):
            return False
        if (name := self.comparison.metric) in ("leak", "time"):
            was, now = map(str, figures)
            return METRICS[name].script_confirms(was, now, self.new, self.threshold)
        old, new, size = self.old.need, self.new.need, self.size or 0
        least = (new.at(size) - old.at(size)) / 2 if old and new else figures[0] * self.threshold
        return figures[1] - figures[0] > least

    def reading(self, framework: str | None, step: str) -> _Reading | None:
        place, metric = (framework, self.new.device), self.comparison.metric
        wait = _WAITS.get(place) if metric == "time" or framework == "jax" else None
        imports = [wait[0]] if wait else []
        steps = [line.format(step=step) for line in wait[1]] if wait else [step]

        def loop(count: int) -> str:
            return "\n    ".join([f"for _ in range({count}):", *steps])

        if metric == "time":
            seconds = (self.new.time and self.new.time.median) or 1
            count = _round(min(max(TIMED_SECONDS / seconds, 5), 10_000))
            result = f"(time.perf_counter() - start) * 1000 / {count}"
            lines = [loop(self.new.steps), "start = time.perf_counter()", loop(count)]
            lines.append(f"print('time: %.3f ms a step' % ({result}))")
            return _Reading(["import time", *imports], {}, [], lines)
        if not (gauge := self._gauge(place)):
            return None
        first, unit = [], "MiB"
        if metric == "leak":
            count = self._leak_steps()
            lines = [f"used = lambda: {gauge.current}", loop(max(count // 2, 1)), "start = used()"]
            result = f"(used() - start) / {count} / 1024"
            lines += [loop(count), f"print('growth: %.2f KiB a step' % ({result}))"]
        else:
            lines, peak = [*steps, gauge.reset] if gauge.reset else [], gauge.peak
            if gauge is _RESIDENT:
                first = [f"peak = lambda: {peak}", "start = peak()"]
                peak, unit = "(peak() - start)", "MiB above the imports"
            lines += [loop(self.new.steps), f"print('peak:', {peak} // 2**20, '{unit}')"]
        return _Reading([gauge.imports, *imports], gauge.variables, first, lines)

    def _gauge(self, place: tuple[str | None, str]) -> _Gauge | None:
        """The framework's own, where the trials could read that."""
        if self.comparison.metric == "leak":
            in_pool = bool(self.new.leak and self.new.leak.memory == "device")
            return _POOLS.get(place) if in_pool else _RESIDENT
        cells = self.old, self.new
        if all(c.meter == "allocator" and any(t.peak_bytes for t in c.trials) for c in cells):
            return _POOLS.get(place)
        return _RESIDENT if self.new.device == "cpu" else None

    def _leak_steps(self) -> int:
        """With the half as many that warm up, no more than a trial ran."""
        ran = [samples.at[-1] for samples in self.new.leak_samples()]
        return _round(min(max(min(ran, default=0) / 2, 2), LEAK_STEPS))


def _round(count: float) -> int:
    """Down, to one digit and zeros."""
    digits = str(int(count))
    return int(digits[0].ljust(len(digits), "0"))


class Written(NamedTuple):
    snippet: Snippet
    variables: dict[str, dict[str, str]]  # that each side's command line gives it


def write_snippet(
    case: Case, sources: Mapping[str, str], sides: Mapping[str, ScriptSide]
) -> Written | None:
    """None unless one short text serves both sides. `sources` has the model of each."""
    is_build = not any(side.request.script or side.request.command for side in sides.values())
    # It could not point a framework to these, and would run with other libraries than the trials.
    has_own_cuda = any(home[0] == "$" for side in sides.values() for home in side.cuda_homes)
    if not (is_build and (size := case.size)) or has_own_cuda:
        return None
    wanted = {label: _variables(side) for label, side in sides.items()}
    shared = {
        name: value
        for name, value in wanted["after"].items()
        if wanted["before"].get(name) == value and not name.startswith(_AT_START)
    }
    text, *others = {_text(case, size, sources[k], side, shared) for k, side in sides.items()}
    if others or not text:
        return None
    own = {k: {n: v for n, v in each.items() if n not in shared} for k, each in wanted.items()}
    setup = {}
    for label, side in sides.items():
        settings = [f"{name}={shlex.quote(value)}" for name, value in own[label].items()]
        command = " ".join([*settings, f"{label}/bin/python", FILE])
        setup[label] = f"{setup_lines(label, side.environment)}\n{command}"
    return Written(Snippet(text=text, setup=setup), own)


def _variables(side: ScriptSide) -> dict[str, str]:
    """Those of a script's that a reader needs."""
    packages, framework = side.environment.packages, side.request.framework
    idle = {name for name in _STEADYING if name not in side.environment.variables}
    if framework in (None, "tensorflow") or not any(name.startswith("keras") for name in packages):
        idle.add("KERAS_BACKEND")
    own = FRAMEWORKS[framework].distributions if framework else ()
    if all(name.endswith("-cpu") or "+cpu" in packages[name] for name in own if name in packages):
        idle.add("CUDA_VISIBLE_DEVICES")
    return {name: value for name, value in side.variables.items() if name not in idle}


def _text(
    case: Case, size: int, source: str, side: ScriptSide, variables: Mapping[str, str]
) -> str | None:
    request, search = side.request, case.new.search
    # A trial has its card before the model's code runs. A snippet would take the one that it names.
    if not source or len(source) > MOST_SOURCE or "CUDA_VISIBLE_DEVICES" in source:
        return None
    backend = {"KERAS_BACKEND": side.variables["KERAS_BACKEND"]}
    try:
        if not (model := inline(source, {**request.params, search: size}, search, backend)):
            return None
        switches = _switches(model, side)
        if not (reading := case.reading(request.framework, ast.unparse(model.step))):
            return None
        text = _arrange(model, reading, switches, {**variables, **reading.variables})
        compile(text, FILE, "exec", dont_inherit=True)  # `build` may have returned from a branch
    except (SyntaxError, ValueError, RecursionError):
        return None
    added = ast.parse("\n".join(reading.before_build + reading.after_build)).body
    ours = {ast.unparse(node.targets[0]) for node in added if isinstance(node, ast.Assign)}
    is_short = sum(map(bool, text.splitlines())) <= MOST_LINES and len(text) <= MOST_CHARACTERS
    return text if is_short and not ours & model.names else None


def _switches(model: Inlined, side: ScriptSide) -> list[str]:
    """The lines that set them. XLA goes into the model's own calls of `compile`."""
    request, lines = side.request, []
    if xla := request.switches.get("xla"):
        for node in model.nodes:
            match node:
                case ast.Call(ast.Attribute(owner, "compile")) if ast.unparse(owner) != "re":
                    node.keywords = [each for each in node.keywords if each.arg != "jit_compile"]
                    node.keywords.append(ast.keyword("jit_compile", ast.Constant(xla == "on")))
    if (precision := request.switches.get("precision", "float32")) != "float32":
        is_tf = request.framework == "tensorflow"
        lines.append("from tensorflow import keras" if is_tf else "import keras")
        lines.append(f"keras.mixed_precision.set_global_policy({precision!r})")
    if request.framework == "torch" and request.switches.get("autotune") == "on":
        lines += ["import torch", "torch.backends.cudnn.benchmark = True"]
    # Its variable is enough for code that has Keras from TensorFlow.
    idle = () if "keras" in model.imported else (tf_keras.PRELUDE,)
    return [*(each.code.strip() for each in request.preludes if each not in idle), *lines]


def _arrange(
    model: Inlined, reading: _Reading, switches: list[str], variables: Mapping[str, str]
) -> str:
    settings = [f"os.environ[{name!r}] = {value!r}" for name, value in variables.items()]
    head = [*["import os"] * bool(settings), *settings, *switches]
    head += [*map(ast.unparse, model.imports), *reading.imports]
    rest = [*map(ast.unparse, model.module), *reading.before_build]
    rest += [*map(ast.unparse, model.body), *reading.after_build]
    # Pasted into Python's own prompt, a block ends at the first blank line, and only there.
    blocks = (re.sub(r"\n\n(?= )", "\n", each) + "\n" * ("\n" in each) for each in rest)
    return "\n".join([*dict.fromkeys(head), "", *blocks]) + "\n"
