"""What running out of memory looks like, and what only resembles it, with where each was seen.

A status code alone is no evidence: TensorFlow also raises ResourceExhaustedError for a full disk
and for too many open files.
"""

import re
from typing import NamedTuple

DTYPE_BYTES = {
    name: size
    for size, names in {
        1: "bool int8 uint8",
        2: "half float16 bfloat16 int16 uint16",
        4: "float float32 int32 uint32",
        8: "double float64 int64 uint64 complex64",
        16: "complex128",
    }.items()
    for name in names.split()
}
AMOUNT = r"\d[\d.]* (?:[KMGTPE]i?B|bytes|B)"

_DTYPE = f"(?P<dtype>{'|'.join(sorted(DTYPE_BYTES, key=len, reverse=True))})"
_ALLOCATOR = r"(?P<allocator>bfc_cpu_allocator_for_gpu|mklcpu|cpu|gpu_async_\d|\w{1,20}?_bfc)"


def squash(pattern: str) -> re.Pattern[str]:
    """Patterns are written with their spaces, and matched without: see text.py."""
    return re.compile(pattern.replace(" ", ""))


class Signature(NamedTuple):
    # For an OOM, whose memory ran out: a framework's or a card's `pool`, or the `host`'s.
    # For anything else, what to tell the user.
    meaning: str
    key: str  # in every match, and quick to look for
    pattern: re.Pattern[str]
    words: str  # the key, as it is read


def _signature(meaning: str, key: str, pattern: str | None = None) -> Signature:
    squashed = key.replace(" ", "")
    return Signature(meaning, squashed, squash(pattern or re.escape(squashed)), key)


# The most telling first.
SIGNATURES = (
    # TensorFlow's kernels, 1.0 to 2.22 (tensorflow#26218)
    _signature(
        "pool",
        "OOM when allocating",
        r"OOM when allocating (?:temporary )?tensor (?:with|of) shape\[(?P<shape>[\d,]{0,200})\]"
        rf"(?: and type {_DTYPE})?(?: on [\w/:]{{1,100}}? by allocator {_ALLOCATOR})?",
    ),
    # XLA, under TensorFlow or JAX (deepfakes/faceswap#1354)
    _signature(
        "pool",
        "Out of memory",
        rf"Out of memory (?:while trying to allocate|allocating) (?P<amount>{AMOUNT})?",
    ),
    _signature(
        "pool",
        "Failed to allocate request",
        rf"Failed to allocate request for {AMOUNT} \((?P<amount>\d+B)\)",
    ),
    # CUDA's own pool (NovaSky-AI/SkyRL#624)
    _signature(
        "pool",
        "cuMemAllocAsync",
        r"cuMemAllocAsync failed to allocate (?P<amount>\d+ bytes).{0,60}?OUT_OF_MEMORY",
    ),
    # The BFC allocator giving up. Its harmless twin is among the look-alikes.
    _signature(
        "pool",
        "ran out of memory",
        rf"Allocator \((?P<allocator>\w+)\) ran out of memory trying to allocate "
        rf"(?P<rough>{AMOUNT})(?: \(rounded to (?P<amount>\d+)\)|\. Current allocation summary)",
    ),
    # TensorFlow's element-wise kernels (nextcloud/recognize#771)
    _signature(
        "pool",
        "failed to allocate memory",
        r"(?:Resource[Ee]xhausted|RESOURCE_EXHAUSTED).{0,300}?failed to allocate memory",
    ),
    # A copy to a full card (tensorflow#7025)
    _signature("pool", "Dst tensor is not initialized"),
    # PyTorch (keras#22339)
    _signature(
        "pool",
        "CUDA out of memory",
        rf"CUDA out of memory(?:\. Tried to allocate (?P<amount>{AMOUNT}))?",
    ),
    # cuBLAS (tensorflow#33916) and cuDNN
    _signature("pool", "_STATUS_ALLOC_FAILED", r"CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED"),
    # The CUDA runtime's name and text for error 2
    _signature("pool", "cudaErrorMemoryAllocation"),
    _signature(
        "pool", ": out of memory", r"(?i:cuda (?:runtime )?(?:error|malloc)).{0,40}: out of memory"
    ),
    # PyTorch on a CPU (pytorch#20618)
    _signature(
        "host",
        "you tried to allocate",
        rf"(?:can't allocate|not enough) memory: you tried to allocate (?P<amount>{AMOUNT})",
    ),
    # NumPy and Python. The name in a line of source is no evidence.
    _signature(
        "host",
        "Unable to allocate",
        rf"Unable to allocate (?:(?P<rough>{AMOUNT}) for an )?array with shape "
        rf"\((?P<shape>[\d,]{{0,200}})\)(?: and data type {_DTYPE})?",
    ),
    _signature(
        "host", "MemoryError", r"MemoryError(?<!exceptMemoryError)(?<!OutOfMemoryError)(?![,)('\"])"
    ),
    # oneDNN's status 1 is dnnl_out_of_memory
    _signature("host", "Status: 1, message: could not"),
    # The kernel (docker/for-linux#1001), and Slurm and Kubernetes on its behalf
    _signature("host", "ut of memory: Kill", r"[Oo]ut of memory: Kill(?:ed)? process"),
    _signature("host", "kill event", r"Detected [1-9]\d* oom[-_]kill event"),
    _signature("host", "OOMKilled", r"Reason: OOMKilled|OOMKilled\"?: true"),
    # strerror(ENOMEM), its like on Windows, and Rust's handler for a refused allocation
    _signature("host", "Cannot allocate memory"),
    _signature("host", "The paging file is too small"),
    _signature("host", "bytes failed", r"memory allocation of (?P<amount>\d+ bytes) failed"),
    # C++ (google/in-silico-labeling#3)
    _signature("host", "std::bad_alloc"),
)

# Failures that come at a large batch, or that mention memory, and have another cause.
LOOK_ALIKES = (
    # tensorflow#33666
    _signature(
        "cuDNN is not the version that the framework was built for.", "Loaded runtime CuDNN library"
    ),
    # tensorflow#24784
    _signature(
        "An element count overflowed 32 bits: a tensor is too large to index, not to hold.",
        "work_element_count",
        r"work_element_count >=? 0 \(-\d",
    ),
    # pytorch#142228
    _signature("A kernel's launch grid is past CUDA's limit.", "invalid configuration argument"),
    _signature("The resource that ran out is file descriptors.", "Too many open files"),
    _signature(
        "The resource that ran out is disk or shared memory files.", "No space left on device"
    ),
)

_CUDNN = "cuDNN failed, as it does for lack of memory and for a wrong version."
_KILLED = "The process was killed. The kernel's log (dmesg) says whether for memory."
# Failures that memory may or may not have caused.
DOUBTS = (
    # tensorflow#13869, tensorflow#24496
    _signature(
        "No convolution algorithm ran, and the log does not say why.", "No algorithm worked"
    ),
    _signature(_CUDNN, "CUDNN_STATUS_INTERNAL_ERROR"),
    _signature(_CUDNN, "Failed to get convolution algorithm"),
    _signature(
        "cuBLAS did not start, as happens for lack of memory and for a wrong version.",
        "CUBLAS_STATUS_NOT_INITIALIZED",
    ),
    # oneDNN#1500
    _signature("oneDNN failed, and gave no status.", "could not create a"),
    # tensorflow#37449
    _signature(
        "A thread did not start: a limit on threads, or on memory.", "pthread_create() failed"
    ),
    _signature(
        "The driver refused a request, which a framework may get over by asking for less.",
        "CUDA_ERROR_OUT_OF_MEMORY",
    ),
    _signature(_KILLED, "Killed"),
    _signature(_KILLED, "SIGKILL"),
    _signature(_KILLED, "exit code 137"),
)

# tensorflow#14171
HARMLESS = (
    _signature(
        "The allocator refused scratch space, and the framework went on with a slower algorithm.",
        "The caller indicates that this is not a failure",
    ),
)

# An error that says nothing of memory, but that TensorFlow 2.22 raises when the pool refuses a
# constant. The log tells whether it did.
MAY_HIDE_AN_OOM = re.compile(r"Cannot parse tensor from proto")
