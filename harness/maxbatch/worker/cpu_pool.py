"""Keeps TensorFlow's CPU pool from sleeping 10 s before it refuses a request.

The GPU's pool has a setting for this. The CPU's is of the same class and has the same option, but
nothing sets it, so it is changed in place. Where it is not recognised, the pool sleeps as usual.
"""

import ctypes
import importlib
import re

_STATE = "_ZN10tensorflow12ProcessState9singletonEv"
_ALLOCATOR = "_ZN10tensorflow12ProcessState15GetCPUAllocatorEi"
# BFCAllocator::Options: allow_growth, allow_retry_on_failure, garbage_collection, padding and
# fragmentation_fraction. A few fields on comes the length of the name bfc_cpu_allocator_for_gpu.
_OPTIONS = re.compile(rb"\x01\x01\x00.{5}\x00{8}(?:.{8}){3,6}\x19\x00{7}", re.S)


def stop_sleeping() -> None:
    """Call it only once the CPU device is on that pool."""
    folder = importlib.import_module("tensorflow").sysconfig.get_lib()
    try:
        library = ctypes.CDLL(folder + "/libtensorflow_framework.so.2")
        state, allocator = getattr(library, _STATE), getattr(library, _ALLOCATOR)
    except (OSError, AttributeError):
        return
    state.restype = allocator.restype = ctypes.c_void_p
    address = allocator(ctypes.c_void_p(state()), 0)
    size = ctypes.CDLL(None).malloc_usable_size(ctypes.c_void_p(address))
    fields = ctypes.string_at(address, size)
    found = [place for place in range(0, size, 8) if _OPTIONS.match(fields, place)]
    if len(found) == 1:
        ctypes.c_bool.from_address(address + found[0] + 1).value = False
