"""TensorFlow from 1.11 on, held to a budget."""

import importlib
import os
import re
from typing import Any, Dict, Optional

from .cuda import card_context, wait_for_card
from .framework import Framework
from .protocol import Request, WorkerError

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
