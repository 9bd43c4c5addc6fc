#!/usr/bin/env python3
# Written by maxbatch, and needs nothing of it.
#
# The largest batch is 175 in direct_call@tf2.15, and 17 in direct_call@tf2.22, on a CPU. This
# runs batch 96 in each.
#
#   python3 repro-direct_call-2473bf.py setup | sh -e    # builds both environments, with uv
#   before/bin/python repro-direct_call-2473bf.py before
#   after/bin/python repro-direct_call-2473bf.py after
import contextlib
import ctypes
import functools
import glob
import importlib
import importlib.util
import inspect
import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import types
from typing import Any, Callable, Dict, Generator, List, NamedTuple, NoReturn, Optional, Sequence, Tuple, Type, Union


MODEL = r'''
"""Call ResNet50V2 directly, outside `predict`, as in keras-team/keras#19500.

Keras 2 frees each layer's output once it has been used; the report is that Keras 3 holds them all
until the call returns. Needs TensorFlow 2.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras


def build(batch: int, size: int = 224) -> Callable[[], Any]:
    model = keras.applications.ResNet50V2(weights=None, input_shape=(size, size, 3))
    images = np.random.RandomState(0).rand(batch, size, size, 3).astype("float32")
    return lambda: model(images)
'''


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


class Ready(NamedTuple):
    baseline: int  # the resident memory that the imports took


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


class WorkerError(Exception):
    """Its text is the worker's own, and so may be published."""


# The kernel may take file pages back at any time, so the most ever seen is what to leave out.
# `earlier` is the high-water mark from before a file was last mapped or let go.
_seen = {"files": 0, "files ever": 0, "earlier": 0}


def _status() -> Dict[str, int]:
    with open("/proc/self/status", "rb") as lines:
        rows = [line.split() for line in lines if line.endswith(b" kB\n")]
    status = {row[0].decode().rstrip(":"): int(row[1]) * 1024 for row in rows}
    for name in ("files", "files ever"):
        _seen[name] = max(_seen[name], status["RssFile"])
    return status


def resident_bytes() -> int:
    status = _status()
    return status["RssAnon"] + status["RssShmem"] + status["VmSwap"]


def most_file_bytes() -> int:
    return _seen["files ever"]


def restart_high_water(earlier: int = 0) -> int:
    """Forget the high-water mark, and return the level from which to count."""
    # Where the kernel refuses, the mark keeps the imports' own peak: a floor, and a low one.
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")
        _seen["files"] = 0
    _seen["earlier"] = earlier
    return resident_bytes()


def resident_high_water() -> int:
    mark = _status()["VmHWM"]
    return max(mark - _seen["files"], resident_bytes(), _seen["earlier"])


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:  # its process has just ended
        return b""


def process_family(pid: int) -> List[int]:
    children = b" ".join(map(_read_file, glob.glob(f"/proc/{pid}/task/*/children"))).split()
    return [pid, *(each for child in children for each in process_family(int(child)))]


def call_driver(name: str, *arguments: Any) -> None:
    try:
        code = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    except OSError as error:
        raise WorkerError("the NVIDIA driver's libcuda.so.1 does not load") from error
    if code:
        raise WorkerError(f"the NVIDIA driver answers {name} with error {code}")


def first_card() -> ctypes.c_int:
    card = ctypes.c_int()
    call_driver("cuInit", 0)
    call_driver("cuDeviceGet", ctypes.byref(card), 0)
    return card


def card_context() -> ctypes.c_void_p:
    """The one that the framework uses too."""
    context = ctypes.c_void_p()
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), first_card())
    return context


def wait_for_card(context: ctypes.c_void_p) -> None:
    call_driver("cuCtxPushCurrent_v2", context)
    call_driver("cuCtxSynchronize")
    call_driver("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


class Framework:
    keras: Any = None
    checks: Sequence[Tuple[str, Callable[[], Any]]] = ()  # by the name of their prelude

    def __init__(self, request: Request) -> None:
        """Starts the framework, held to the budget."""

    def facts(self) -> Dict[str, str]:
        """Settings that can change a result without anyone having chosen them."""
        return {}

    def allocate(self, size: int) -> None:
        """Take `size` bytes from the pool and give them back."""
        raise NotImplementedError("this environment has no framework with a memory pool")

    def finish(self, result: Any) -> None:
        """Return once the step that gave `result` has really run."""

    def current(self) -> Optional[int]:
        """What the pool has in use now, where it can tell."""
        return None

    def peak(self) -> Optional[int]:
        """The most that the pool has had in use, where it can tell."""
        return None

    def reset_peak(self) -> bool:
        """Start the peak again from what is in use now. Returns whether it could."""
        return False

    def has_refused_silently(self) -> bool:
        """Whether the pool has refused a request, where it writes no such thing to the log."""
        return False

    def pool_used(self) -> Optional[bool]:
        """Whether the model took anything from the pool, where it can tell."""
        return None


def configure(framework: Framework, request: Request) -> None:
    _apply_switches(framework.keras, request)
    for name, code, check in request.preludes:
        names: Dict[str, Any] = {}
        exec(code, names)
        if check:
            framework.checks = [*framework.checks, (name, functools.partial(eval, check, names))]


def _apply_switches(keras: Any, request: Request) -> None:
    xla, precision = request.switches.get("xla"), request.switches.get("precision")
    if (xla or precision) and keras is None:
        raise WorkerError("'xla' and 'precision' are set through Keras, which is not installed")
    if xla and "jit_compile" in inspect.signature(keras.Model.compile).parameters:
        _force_jit(keras.Model, xla == "on")
    elif xla == "on":
        raise WorkerError("'xla: on' needs Keras 2.8 or later")
    if precision and _has_policies(keras):
        keras.mixed_precision.set_global_policy(precision)
    elif precision not in (None, "float32"):
        raise WorkerError(f"'precision: {precision}' needs TensorFlow 2.4 or later")


def _force_jit(model: Any, jit: bool) -> None:
    original = model.compile

    @functools.wraps(original)
    def forced(*arguments: Any, **options: Any) -> Any:
        return original(*arguments, **{**options, "jit_compile": jit})

    model.compile = forced


def _has_policies(keras: Any) -> bool:
    return hasattr(getattr(keras, "mixed_precision", None), "set_global_policy")


def read_settings(framework: Framework) -> Dict[str, str]:
    """After the steps, since the model may have set its own."""
    settings = {name: "on" if check() else "off" for name, check in framework.checks}
    keras = framework.keras
    if _has_policies(keras):
        settings["precision"] = keras.mixed_precision.global_policy().name
    elif keras is not None:
        settings["precision"] = keras.backend.floatx()
    return settings


MIB = 2**20


SETTLED_CALLS = (
    "set_memory_growth",
    "set_logical_device_configuration",
    "set_virtual_device_configuration",
)


SETTLED_PROPERTIES = ("intra_op_parallelism_threads", "inter_op_parallelism_threads")


class TensorFlow(Framework):
    def __init__(self, request: Request) -> None:
        device, pool_bytes, threads = request.device, request.pool_bytes, request.threads
        if pool_bytes and device == "cpu":
            # Puts the CPU device on the allocator that GPUs use.
            os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
            os.environ["TF_CPU_BFC_MEM_LIMIT_IN_MB"] = str(pool_bytes // MIB)
        self._tf = tf = importlib.import_module("tensorflow")
        self.keras = tf.keras
        self._keras_backend = tf.keras.backend  # lazy, and its import is not the model's memory
        self._device = device.upper() + ":0"
        self._graph_mode = tf.__version__.startswith("1.")
        self._config = None
        gpu_mib = pool_bytes // MIB if pool_bytes and device == "gpu" else None
        if self._graph_mode:
            self._start_graph_mode(gpu_mib, threads)
        else:
            if request.skip_allocator_retry:
                self._stop_retrying()
            self._start_eager_mode(gpu_mib, threads)
        if pool_bytes and device == "cpu":
            # This pool grows in doubling regions, which would move the edge. After its first
            # 2 MiB, one request for all the rest leaves a single region, as a GPU has.
            self.allocate(256)
            self.allocate(pool_bytes - 2 * MIB)
        self._context = card_context() if gpu_mib and not self._graph_mode else None
        if self._context:
            self.allocate(256)  # a GPU's first op takes scratch space, which is not the model's
        self._has_peak = bool(pool_bytes) and self.reset_peak()
        self._idle_bytes = self.current() or 0

    def _start_graph_mode(self, gpu_mib: Optional[int], threads: Optional[int]) -> None:
        """The first session fixes the pool and the thread pools for every later one."""
        tf = self._tf
        config = tf.ConfigProto(
            inter_op_parallelism_threads=threads, intra_op_parallelism_threads=threads
        )
        if gpu_mib:
            config.gpu_options.experimental.virtual_devices.add().memory_limit_mb.append(gpu_mib)
        self._config = config
        with tf.Session(graph=tf.Graph(), config=config) as session:
            if gpu_mib and not any(d.device_type == "GPU" for d in session.list_devices()):
                raise WorkerError("TensorFlow sees no GPU")

    def _stop_retrying(self) -> None:
        """The option has no public setter. Where it is missing, the pool just waits as usual."""
        config = self._tf.compat.v1.ConfigProto()
        if hasattr(config.gpu_options.experimental, "disallow_retry_on_allocation_failure"):
            config.gpu_options.experimental.disallow_retry_on_allocation_failure = True
            importlib.import_module("tensorflow.python.eager.context").context()._config = config

    def _start_eager_mode(self, gpu_mib: Optional[int], threads: Optional[int]) -> None:
        config = self._tf.config
        if threads:
            config.threading.set_inter_op_parallelism_threads(threads)
            config.threading.set_intra_op_parallelism_threads(threads)
        if gpu_mib:
            gpus = config.experimental.list_physical_devices("GPU")
            if not gpus:
                raise WorkerError("TensorFlow sees no GPU")
            cap = config.experimental.VirtualDeviceConfiguration(memory_limit=gpu_mib)
            config.experimental.set_virtual_device_configuration(gpus[0], [cap])
        self._tf.constant(0)  # starts the devices, so that a model cannot lift the cap
        # Programs make these calls as they start, and each would now raise. The matrix decides.
        context = importlib.import_module("tensorflow.python.eager.context").context()
        for name in SETTLED_CALLS:
            setattr(context, name, lambda *arguments, **options: None)
        for name in SETTLED_PROPERTIES:
            settled = getattr(type(context), name)
            setattr(type(context), name, settled.setter(lambda *arguments: None))

    def reset_peak(self) -> bool:
        """The call exists from 2.6, and raises where the allocator keeps no statistics."""
        try:
            self._tf.config.experimental.reset_memory_stats(self._device)
        except (AttributeError, ValueError, self._tf.errors.OpError):
            return False
        return True

    def _memory_info(self) -> Dict[str, int]:
        info: Dict[str, int] = self._tf.config.experimental.get_memory_info(self._device)
        return info

    def facts(self) -> Dict[str, str]:
        facts = {
            "tensorflow": self._tf.__version__,
            "data format": self._keras_backend.image_data_format(),
        }
        # The tag in front of the hash can be years stale, and a nightly's number names no commit.
        commit = re.search(r"-g([0-9a-f]{7,})", str(getattr(self._tf, "__git_version__", "")))
        if commit:
            facts["commit"] = commit.group(1)
        # oneDNN lowers the peak by up to a third, and its default depends on the processor.
        try:
            port = importlib.import_module("tensorflow.python.util._pywrap_util_port")
            facts["oneDNN"] = "on" if port.IsMklEnabled() else "off"
        except ImportError:
            pass
        return facts

    def allocate(self, size: int) -> None:
        tf = self._tf
        empty = importlib.import_module("tensorflow.python.ops.gen_array_ops").empty
        shape = [size // 256, 64]  # of float32; two axes, since each is an int32
        if not self._graph_mode:
            with tf.device(self._device):
                empty(shape, tf.float32)
            return
        with tf.Graph().as_default(), tf.device("/" + self._device):
            fed = tf.placeholder(tf.int32, [2])  # fed, so that the optimizer cannot fold it away
            with tf.Session(config=self._config) as session:
                session.run(empty(fed, tf.float32).op, {fed: shape})

    def finish(self, result: Any) -> None:
        tf = self._tf
        if isinstance(result, (tf.Tensor, tf.Operation)) and not hasattr(result, "numpy"):
            raise WorkerError("the step returned a symbolic tensor, so nothing ran: use a session")
        if self._context:  # a session waits by itself
            wait_for_card(self._context)

    def current(self) -> Optional[int]:
        return self._memory_info()["current"] if self._has_peak else None

    def peak(self) -> Optional[int]:
        return self._memory_info()["peak"] if self._has_peak else None

    def pool_used(self) -> Optional[bool]:
        return self._memory_info()["peak"] > self._idle_bytes if self._has_peak else None


class Workload(NamedTuple):
    framework: Framework
    request: Request
    baseline: int
    send: Callable[[Any], None]


Steps = Generator[None, None, Done]


Loop = Callable[[Workload], Steps]


def with_readings(done: Done, work: Workload) -> Done:
    framework, baseline = work.framework, work.baseline
    return done._replace(
        pool_peak=max(done.pool_peak or 0, framework.peak() or 0) or framework.peak(),
        pool_used=done.pool_used or framework.pool_used(),
        resident_peak=max(done.resident_peak or 0, resident_high_water() - baseline),
        file_bytes=most_file_bytes(),
        settings=read_settings(framework),
    )


def repeat(work: Workload, count: int) -> Generator[None, None, None]:
    for _ in range(count):
        yield
        resident_bytes()  # notes the file pages as they are now


def run_steps(work: Workload) -> Steps:
    yield from repeat(work, 1)
    # Autotuning takes whatever room it finds in the first step, so later ones are read apart.
    peak, used = work.framework.peak(), work.framework.pool_used()
    is_apart = work.request.steps > 1 and work.framework.reset_peak()
    yield from repeat(work, work.request.steps - 1)
    return Done(first_peak=peak if is_apart else None, pool_used=used)


def offer_to_children(name: str, text: str) -> None:
    """A process that is spawned, and not forked, has to import that module by its name."""
    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, name + ".py"), "w", encoding="utf-8") as file:
        file.write(text)
    sys.path.append(folder)


def load_build(source: Union[bytes, str], path: str, name: str) -> Callable[..., Any]:
    sys.path[:] = [os.path.dirname(path), *sys.path, os.getcwd()]
    sys.argv[:] = [path]
    offer_to_children(name, f"__file__ = {path!a}\nexec(compile({source!a}, __file__, 'exec'))")
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    build: Callable[..., Any] = module.build
    return build


def start_work(framework: Framework, request: Request, send: Callable[[Any], None]) -> Workload:
    """From here on, memory is the model's."""
    baseline = restart_high_water()
    send(Ready(baseline))
    return Workload(framework, request, baseline, send)


def tell_of_refusal(framework: Framework) -> None:
    if framework.has_refused_silently():
        print("The pool had refused a request.", file=sys.stderr)  # see oom/signatures.toml


def run_model(
    build: Callable[..., Any],
    loop: Loop,
    work: Workload,
    before_step: Callable[[], None] = lambda: None,
) -> Done:
    steps = loop(work)
    try:
        step = build(**work.request.params)
        if not callable(step):
            raise WorkerError("build() must return a function that runs one step")
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return with_readings(end.value, work)
            before_step()
            work.framework.finish(step())
    except Exception:
        tell_of_refusal(work.framework)
        raise


# Prints the result, or the error, and ends the process.
Report = Callable[[Union[str, BaseException]], NoReturn]


class Side(NamedTuple):
    request: Request
    framework: Type[Framework]
    variables: Dict[str, str]
    resident_limit: Optional[int]
    cuda_homes: List[str]  # a variable that names a folder, or a pattern among the packages


def find_cuda_homes(side: Side) -> List[str]:
    os.environ.setdefault("REPRO_CONDA", sys.prefix + "/cuda")
    homes = []
    for place in side.cuda_homes:
        if place.startswith("$"):
            homes.append(os.environ.get(place[1:]) or sys.exit(f"Set {place} first."))
        else:
            homes += [x for site in sys.path for x in glob.glob(f"{glob.escape(site)}/{place}")]
    return homes


def restart_with_variables(side: Side) -> None:
    """Some are read only as a process starts."""
    variables = dict(os.environ, REPRO_STARTED="1", **side.variables)
    flags = [side.variables.get("XLA_FLAGS"), os.environ.get("XLA_FLAGS")]
    for home in reversed(find_cuda_homes(side)):
        folders = [f"{home}/{part}" for part in ("lib64", "lib", "")]
        for name, first in ("LD_LIBRARY_PATH", folders), ("PATH", [home + "/bin"]):
            variables[name] = ":".join(filter(None, [*first, variables.get(name)]))
        if os.path.isdir(home + "/nvvm/libdevice"):
            flags.append(f'--xla_gpu_cuda_data_dir="{home}"')  # the last one counts
    if any(flags):
        variables["XLA_FLAGS"] = " ".join(filter(None, flags))
    variables["PATH"] = os.path.dirname(sys.executable) + ":" + variables.get("PATH", "")
    os.execve(sys.executable, [sys.executable, *sys.argv], variables)


def hold_to_limit(side: Side, peak: Optional[int]) -> None:
    if side.resident_limit and peak and peak > side.resident_limit:
        raise MemoryError(f"resident memory reached {peak >> 20} MiB")


def start_side(side: Side) -> Framework:
    framework = side.framework(side.request)
    configure(framework, side.request)
    return framework


def result_of(side: Side, done: Done) -> str:
    hold_to_limit(side, done.resident_peak)
    return done.result


def reproduce_model(side: Side, source: str, loop: Loop, send: Callable[[Any], None]) -> str:
    framework = start_side(side)
    build = load_build(
        source, os.path.abspath(side.request.model or "reported_model"), "reported_model"
    )
    return result_of(side, run_model(build, loop, start_work(framework, side.request, send)))


def reproduce(
    setup: str, sides: Dict[str, Side], run: Callable[[Side, Report], str], signs: List[str]
) -> None:
    if sys.argv[1:] == ["setup"]:
        print(setup)
        return
    if sys.argv[1:] not in (["before"], ["after"]):
        sys.exit("Say setup, before or after.")
    side = sides[sys.argv[1]]
    if not os.environ.get("REPRO_STARTED"):
        restart_with_variables(side)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch = tempfile.mkdtemp()

    def report(ending: Union[str, BaseException]) -> NoReturn:
        if isinstance(ending, str):
            print("RESULT:", ending, flush=True)
        else:
            traceback.print_exception(type(ending), ending, ending.__traceback__)
            lines = f"{type(ending).__name__}: {ending}".replace("\x1b[1m", "").splitlines()
            for line in [line for line in lines if any(sign in line for sign in signs)][:1]:
                print("RESULT: out of memory:", line.strip()[-300:], flush=True)
        for child in process_family(os.getpid())[1:]:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
        subprocess.call(["rm", "-rf", scratch])
        os._exit(not isinstance(ending, str))

    try:
        report(run(side, report))
    except Exception as error:
        report(error)


VARIABLES = {
    'PYTHONHASHSEED': '1',
    'KERAS_BACKEND': 'tensorflow',
    'OMP_NUM_THREADS': '1',
    'OPENBLAS_NUM_THREADS': '1',
    'MKL_NUM_THREADS': '1',
    'TF_NUM_INTEROP_THREADS': '1',
    'TF_NUM_INTRAOP_THREADS': '1',
    'PJRT_NPROC': '1',
    'CUDA_VISIBLE_DEVICES': '',
    'TF_ENABLE_ONEDNN_OPTS': '0',
}


SIDES = {
    'before': Side(
        Request(framework='tensorflow', pool_bytes=536870912, threads=1, params={'size': 96, 'batch': 96}, steps=3),
        TensorFlow,
        {**VARIABLES},
        resident_limit=None,
        cuda_homes=[],
    ),
    'after': Side(
        Request(framework='tensorflow', pool_bytes=536870912, threads=1, params={'size': 96, 'batch': 96}, steps=3),
        TensorFlow,
        {**VARIABLES},
        resident_limit=None,
        cuda_homes=[],
    ),
}


OOM_SIGNS = [
    'OOM when allocating',
    'Out of memory',
    'Failed to allocate request',
    'cuMemAllocAsync',
    'ran out of memory',
    'failed to allocate memory',
    'Dst tensor is not initialized',
    'CUDA out of memory',
    'Allocation on device',
    'NVML_SUCCESS == r INTERNAL ASSERT FAILED',
    'CUDNN failed to allocate the scratch space',
    '_STATUS_ALLOC_FAILED',
    'cudaErrorMemoryAllocation',
    ': out of memory',
    'you tried to allocate',
    'Unable to allocate',
    'The paging file is too small',
    'MemoryError',
    'Status: 1, message: could not',
    'Cannot allocate memory',
    'bytes failed',
    'std::bad_alloc',
]


SETUP = r'''
uv venv --no-project --python 3.11 before
uv pip install --python before --no-deps \
  absl-py==2.1.0 astunparse==1.6.3 cachetools==5.3.3 \
  certifi==2024.2.2 charset-normalizer==3.3.2 flatbuffers==24.3.7 \
  gast==0.5.4 google-auth==2.28.2 google-auth-oauthlib==1.2.0 \
  google-pasta==0.2.0 grpcio==1.62.1 h5py==3.10.0 \
  idna==3.6 keras==2.15.0 libclang==16.0.6 \
  markdown==3.6 markupsafe==2.1.5 ml-dtypes==0.3.2 \
  numpy==1.26.4 oauthlib==3.2.2 opt-einsum==3.3.0 \
  packaging==24.0 protobuf==4.25.3 pyasn1==0.5.1 \
  pyasn1-modules==0.3.0 requests==2.31.0 requests-oauthlib==1.3.1 \
  rsa==4.9 setuptools==69.2.0 six==1.16.0 \
  tensorboard==2.15.2 tensorboard-data-server==0.7.2 tensorflow-cpu==2.15.1 \
  tensorflow-estimator==2.15.0 tensorflow-io-gcs-filesystem==0.36.0 termcolor==2.4.0 \
  typing-extensions==4.10.0 urllib3==2.2.1 werkzeug==3.0.1 \
  wheel==0.43.0 wrapt==1.14.1
uv venv --no-project --python 3.11 after
uv pip install --python after --no-deps \
  absl-py==2.5.1 astunparse==1.6.3 certifi==2026.10.19.post1 \
  charset-normalizer==3.5.3 flatbuffers==26.12.11 gast==0.7.0 \
  google-pasta==0.2.0 grpcio==1.86.1 h5py==3.14.0 \
  idna==3.22 keras==3.16.0 libclang==18.1.1 \
  markdown-it-py==4.4.0 mdurl==0.1.2 ml-dtypes==0.7.0 \
  namex==0.1.0 numpy==2.4.6 opt-einsum==3.4.0 \
  optree==0.20.0 packaging==26.4 protobuf==7.37.1 \
  pygments==2.21.1 requests==2.34.2 rich==15.0.0 \
  six==1.17.0 tensorflow-cpu==2.22.1 termcolor==3.4.0 \
  typing-extensions==4.16.0 urllib3==2.8.1 wheel==0.48.0 \
  wrapt==2.5.2
'''


if __name__ == "__main__":
    reproduce(SETUP, SIDES, lambda side, report: reproduce_model(side, MODEL, run_steps, lambda event: None), OOM_SIGNS)
