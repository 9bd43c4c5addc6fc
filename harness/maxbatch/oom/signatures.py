"""What running out of memory looks like, with where each wording was seen.

A status code alone is no evidence: TensorFlow also raises ResourceExhaustedError for a full disk
and for too many open files.
"""

import re
from typing import Literal, NamedTuple

# `pool` is a framework's or a card's allocator; `host` is the operating system's.
Source = Literal["pool", "host"]


class Signature(NamedTuple):
    source: Source
    pattern: re.Pattern[str]


def _signature(source: Source, pattern: str) -> Signature:
    return Signature(source, re.compile(pattern, re.MULTILINE))


SIGNATURES = (
    # TensorFlow's kernels, 1.11 to 2.22 (tensorflow#26218)
    _signature(
        "pool",
        r"OOM when allocating (?:temporary )?tensor with shape ?\[(?P<shape>[\d,]*)\]"
        r"(?: and type (?P<dtype>\w+))?(?: on \S+ by allocator (?P<allocator>\w+))?",
    ),
    # XLA, under TensorFlow or JAX (deepfakes/faceswap#1354)
    _signature("pool", r"Out of memory (?:while trying to allocate|allocating) (?P<bytes>\d+)?"),
    # TensorFlow's element-wise kernels (nextcloud/recognize#771)
    _signature(
        "pool", r"(?:ResourceExhausted|RESOURCE_EXHAUSTED).{0,300}failed to allocate memory"
    ),
    # A copy to a full card (tensorflow#7025)
    _signature("pool", r"Dst tensor is not initialized"),
    # The BFC allocator giving up. Its harmless twin goes on with "with freed_by_count" or
    # "The caller indicates that this is not a failure" (tensorflow#14171).
    _signature(
        "pool",
        r"Allocator \((?P<allocator>\w+)\) ran out of memory trying to allocate [\d.]+\w+"
        r"(?: \(rounded to (?P<bytes>\d+)\)|\. +Current allocation summary)",
    ),
    # cuBLAS (tensorflow#33916) and PyTorch (keras#22339)
    _signature("pool", r"CUBLAS_STATUS_ALLOC_FAILED|CUDA out of memory"),
    # The CUDA runtime's name and text for error 2
    _signature(
        "pool", r"cudaErrorMemoryAllocation|(?i:cuda ?(?:error|malloc)).{0,40}: out of memory"
    ),
    # PyTorch on a CPU (pytorch#20618)
    _signature("host", r"can't allocate memory: you tried to allocate (?P<bytes>\d+)"),
    # Python and NumPy
    _signature("host", r"^(?:[\w.]*\._Array|_Array)?MemoryError\b"),
    # strerror(ENOMEM), as C programs print it, and Rust's handler for a refused allocation
    _signature("host", r"Cannot allocate memory|memory allocation of (?P<bytes>\d+) bytes failed"),
    # C++ (google/in-silico-labeling#3)
    _signature("host", r"std::bad_alloc"),
)

# An error that says nothing of memory, but that TensorFlow 2.22 raises when the pool refuses a
# constant. The log tells whether it did.
MAY_HIDE_AN_OOM = re.compile(r"Cannot parse tensor from proto")

DTYPE_BYTES = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "half": 2,
    "bfloat16": 2,
    "int16": 2,
    "float": 4,
    "int32": 4,
    "double": 8,
    "int64": 8,
    "complex64": 8,
    "complex128": 16,
}
