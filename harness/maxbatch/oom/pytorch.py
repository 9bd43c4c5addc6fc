"""Reads the figures with which PyTorch's allocators refuse a request, and tells the cause.

The wordings are those of CUDACachingAllocator.cpp, which ROCm and XPU share, from 1.0 on, of
CUDAMallocAsyncAllocator.cpp and of MPSAllocator.mm.
"""

import re
from typing import Literal

from maxbatch.oom.evidence import NEAR, Evidence, amount
from maxbatch.oom.signatures import AMOUNT, squash
from maxbatch.results.format import OomDiagnosis
from maxbatch.units import GIB

_FIGURES = {
    name: squash(pattern.replace("#", f"({AMOUNT})"))
    for name, pattern in {
        "requested": r"Requested: #",
        "capacity": r"total capaci?ty of #|; # total capacity|Device limit: #",
        "allowed": r"(?<!\d)[.;] # allowed|max allowed: #|memory fraction\): #",
        "free": r"of which # is free|; # free|according to CUDA\): #",
        "used": r"memory # is allocated by|; # already allocated|Currently allocated: #",
        "idle": r"and # is reserved by PyTorch but unallocated|; # cached",
        "reserved": r"; # reserved in total",
        "process": r"this process has #",
        "mps": r"MPS allocated: #",
        "metal": r"other allocations: #",
    }.items()
}
_PROCESS = squash(rf"Process \d{{1,9}} has ({AMOUNT}) memory in use")
_NEXT_REFUSAL = squash(r"ut of memory\. Tried to|MPS backend out of")
_UPDATE = re.compile(r"in(?:_init_group|_(?:multi|single)_tensor_|_fused_adam)")

# Blocks that are partly in use always strand a little. Less than this share is a full pool.
_FRAGMENTED_SHARE = 0.05
# The CUDA context, the libraries and a desktop lie outside the pool. More than both is unusual.
_USUAL_OUTSIDE, _USUAL_OUTSIDE_SHARE = 1.5 * GIB, 0.25
# Where the message tells this process from the others, a smaller share of theirs is enough.
_OTHERS_SHARE = 0.1


def read_refusal(diagnosis: OomDiagnosis, evidence: Evidence) -> bool:
    """Fills in the figures and the cause, and returns whether the message had them."""
    end = evidence.span[1]
    message = _NEXT_REFUSAL.split(evidence.log.squashed[end : end + NEAR], maxsplit=1)[0]
    found = ((name, pattern.search(message)) for name, pattern in _FIGURES.items())
    said = {name: amount(match[match.lastindex or 1]) for name, match in found if match}
    if {"mps", "metal"} <= said.keys():
        diagnosis.limit_bytes = said.get("allowed")
        diagnosis.in_use_bytes = said["mps"] + said["metal"]
        diagnosis.cause = "full" if diagnosis.limit_bytes else "unknown"
        return True
    if not {"capacity", "used"} <= said.keys():
        return False
    if "requested" in said and not diagnosis.requested_bytes:
        diagnosis.requested_bytes, diagnosis.is_rounded = said["requested"], True
    diagnosis.limit_bytes = min(said["capacity"], said.get("allowed", said["capacity"]))
    diagnosis.in_use_bytes = said["used"]
    if diagnosis.requested_bytes:
        listed = [amount(size) for size in _PROCESS.findall(message)]
        diagnosis.cause = _cause(diagnosis.requested_bytes, diagnosis.limit_bytes, said, listed)
    return True


def _cause(
    size: int, limit: int, said: dict[str, int], listed: list[int]
) -> Literal["full", "fragmented", "crowded", "unknown"]:
    capacity = said["capacity"]
    reserved = said.get("reserved", said["used"] + said.get("idle", 0))
    idle, free = reserved - said["used"], said.get("free", capacity - reserved)
    room = min(free, limit - reserved)
    if size <= room:
        return "unknown"
    # In a container the process does not know its own id, and is listed like any other.
    own = said.get("process") or min((each for each in listed if each >= reserved), default=0)
    outside, others = capacity - free - reserved, capacity - free - own if own else 0
    if size <= limit - reserved and (
        outside > max(_USUAL_OUTSIDE, _USUAL_OUTSIDE_SHARE * capacity)
        or (others > _OTHERS_SHARE * capacity and size <= free + others)
    ):
        return "crowded"
    return "fragmented" if size <= room + idle and idle >= _FRAGMENTED_SHARE * limit else "full"


def read_pass(evidence: Evidence) -> Literal["backward", "update"] | None:
    stack = evidence.log.stack(*evidence.span)
    if "_execution_engine.run_backward(" in stack:
        return "backward"
    return "update" if _UPDATE.search(stack) else None
