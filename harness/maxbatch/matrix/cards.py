"""Cards that a budget can imitate, and the pool that TensorFlow would have on each."""

import re

from maxbatch.errors import suggest
from maxbatch.units import MIB

# What TensorFlow leaves outside its pool, by major compute capability (MinSystemMemory in
# tensorflow/core/common_runtime/gpu/gpu_device.cc), and our allowance for the CUDA context.
_RESERVE_MIB = {7: 1050, 8: 1536}
_RESERVE_MIB_OLDER, _RESERVE_MIB_NEWER = 500, 1800
CONTEXT = 300 * MIB

# MiB and major compute capability. These are nominal capacities, less what error correction takes
# on the T4, A10, L4 and H100; none was read from a card. A name without a size means the first.
CARDS = {
    "GTX 1060 6GB": (6144, 6),
    "GTX 1060 3GB": (3072, 6),
    "GTX 1070 8GB": (8192, 6),
    "GTX 1080 8GB": (8192, 6),
    "GTX 1080 Ti 11GB": (11264, 6),
    "P100 16GB": (16384, 6),
    "V100 16GB": (16384, 7),
    "V100 32GB": (32768, 7),
    "T4 16GB": (15360, 7),
    "RTX 2060 6GB": (6144, 7),
    "RTX 2070 8GB": (8192, 7),
    "RTX 2080 8GB": (8192, 7),
    "RTX 2080 Ti 11GB": (11264, 7),
    "A100 40GB": (40960, 8),
    "A100 80GB": (81920, 8),
    "A10 24GB": (23028, 8),
    "L4 24GB": (23034, 8),
    "RTX 3060 12GB": (12288, 8),
    "RTX 3060 Ti 8GB": (8192, 8),
    "RTX 3070 8GB": (8192, 8),
    "RTX 3080 10GB": (10240, 8),
    "RTX 3080 12GB": (12288, 8),
    "RTX 3090 24GB": (24576, 8),
    "RTX 4060 8GB": (8192, 8),
    "RTX 4070 12GB": (12288, 8),
    "RTX 4080 16GB": (16384, 8),
    "RTX 4090 24GB": (24576, 8),
    "H100 80GB": (81559, 9),
    "RTX 5080 16GB": (16384, 12),
    "RTX 5090 32GB": (32768, 12),
}


def pool_bytes(free: int, major: int) -> int:
    """What TensorFlow takes of a card that has `free` bytes before a process starts."""
    reserve = _RESERVE_MIB.get(major, _RESERVE_MIB_OLDER if major < 7 else _RESERVE_MIB_NEWER)
    return free - CONTEXT - reserve * MIB


def find(typed: str) -> tuple[str, int]:
    """A card's full name and its pool. Names may be typed as nvidia-smi prints them."""
    for name, (mib, major) in CARDS.items():
        if _key(typed) in (_key(name), _key(name.rpartition(" ")[0])):
            return name, pool_bytes(mib * MIB, major)
    hint = suggest(typed, map(str.lower, CARDS))
    raise ValueError(f"'{typed}' is not a card that maxbatch knows. {hint} Or give a size")


def _key(name: str) -> str:
    noise = r"nvidia|geforce|tesla|sxm\d|pcie|hbm\d|[\s_-]"
    return re.sub(r"gi?b?$", "gb", re.sub(noise, "", name.lower()))
