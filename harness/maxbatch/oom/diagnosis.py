"""Why an allocation was refused, as far as the log around it says."""

import itertools
import math
import re
from collections.abc import Sequence

from maxbatch.oom import pytorch
from maxbatch.oom.evidence import NEAR, Evidence, Log, all_evidence, amount, oom_evidence
from maxbatch.oom.signatures import AMOUNT, DTYPE_BYTES, SIGNATURES, Signature, squash
from maxbatch.results.format import Allocation, Chunks, OomDiagnosis
from maxbatch.units import MIB

LARGEST_GROUPS = 5

_GAVE_UP = [signature for signature in SIGNATURES if signature.key == "ranoutofmemory"]
_FIGURE = rf"{AMOUNT}|\d{{1,20}}"  # TensorFlow 2.22 rounds what earlier ones gave in bytes
_STATS = squash(rf"Limit: (?P<limit>{_FIGURE}) InUse: (?P<used>{_FIGURE})")
_FREE = squash(rf"total free in pool ({AMOUNT}),.{{0,99}}?unallocated bytes ({AMOUNT})")
_GROUP = squash(r"\] (\d{1,9}) Chunks of size (\d{1,20}) totalling")
# A hundredth of the pool each: * in use, x in use as padding, _ free.
_MAP = squash(r"\] ([*x_]{100})(?![*x_])")
_GROWN = squash(rf"(?:total_region_allocated_bytes_:|Total bytes in pool:|, pool size) ({_FIGURE})")
_CHUNK = squash(r"\] (Chunk|Free) at (?:0x)?[\dA-Fa-f]{1,16}? of size (\d{1,20})")
_DRIVER_REFUSED = squash(r"from device: CUDA_ERROR_OUT_OF_MEMORY")
_POOL = squash(r"device:GPU:\d with (\d{1,7}) MB memory")
_CARD = squash(r"Free memory/Total memory: (\d{1,20})/(\d{1,20})")
_NAME = r"[\w./-]{1,300}"
_NODE = squash(rf"\[\[(?:\{{\{{node |node |Node: )({_NAME})")
_EAGER_OP = squash(r"\[Op:(?!__)(\w{1,100})\]")
_BACKWARD = re.compile(r"gradients?[/_]|_grad\b|Backprop|Grad(V\d)?$")
_UPDATE = re.compile(r"(?i)(^|/)(adamw?|sgd|rmsprop|adagrad|nadam|adadelta)(_\d+)?/|ResourceApply")
_ROUNDING = 256  # the BFC allocator rounds each request up to a multiple of this


def examine(
    text: str,
    requested: int | None = None,
    limit: int | None = None,
    among: Sequence[Signature] = SIGNATURES,
) -> tuple[Evidence, OomDiagnosis] | None:
    """Diagnoses the refusal of `requested` bytes, or else the largest one in `text`.

    `limit` is the pool's, where that is known without the log.
    """
    found = oom_evidence(Log(text), among)
    if not found:
        return None
    chosen = max(found, key=lambda each: (each.requested == requested, each.requested))
    twins = [each for each in found if each.refused == chosen.refused]
    refused = _as_the_allocator_saw_it(chosen, found)
    diagnosis = OomDiagnosis(
        requested_bytes=refused.bytes or None,
        is_rounded=refused.is_rounded,
        limit_bytes=chosen.figures.get("limit_bytes"),
        lines=[chosen.recognised],
    )
    others = [each.span[0] for each in found if each not in twins]
    free = chosen.figures.get("free_bytes")
    if free is None and not pytorch.read_refusal(diagnosis, chosen):
        free = _read_dump(diagnosis, chosen, others)
    _read_op(diagnosis, twins)
    if not (diagnosis.limit_bytes or chosen.in_main_memory):  # autotuning writes no dump
        pools = [int(mib) * MIB for mib in _POOL.findall(chosen.log.squashed)]
        diagnosis.limit_bytes = limit or max(pools, default=None)
    size = diagnosis.requested_bytes
    if chosen.signature.never_fits or (size or 0) > (diagnosis.limit_bytes or math.inf):
        diagnosis.cause = "too_large"
    elif size and free is not None and diagnosis.cause == "unknown":
        diagnosis.cause = "fragmented" if size <= free else "full"
    return chosen, diagnosis


def _as_the_allocator_saw_it(chosen: Evidence, found: list[Evidence]) -> Allocation:
    """An error follows the allocator's own line, whose size is exact and includes the rounding."""
    said = chosen.refused or Allocation()
    gave_up = [e for e in all_evidence(chosen.log, _GAVE_UP) if e.span[0] <= chosen.span[0]]
    if not (gave_up and (logged := gave_up[-1].refused)):
        return said
    size = gave_up[-1].requested
    if said.shape is None:
        slack = chosen.requested // 100 if said.is_rounded else _ROUNDING
        is_the_same = abs(size - chosen.requested) < slack and not logged.is_rounded
        return logged if is_the_same or not said.bytes else said
    # Early releases name no type. The line may be another failing tensor's, and so give its width.
    shapes = [each.refused.shape or [] for each in (chosen, *found) if each.refused]
    for shape, width in itertools.product([] if said.bytes else shapes, {*DTYPE_BYTES.values()}):
        if math.isclose(width * math.prod(shape), size, rel_tol=0.01, abs_tol=_ROUNDING):
            guess = Allocation(bytes=width * math.prod(said.shape), is_rounded=True)
            return logged if shape == said.shape else guess
    return said


def _read_dump(diagnosis: OomDiagnosis, chosen: Evidence, others: list[int]) -> int | None:
    """Fills in what the allocator's dump says of this refusal, and returns the free bytes."""
    log, at = chosen.log, chosen.span[0]
    dumps = list(_STATS.finditer(log.records))
    # An op's error follows its dump, and an allocator's own line leads it.
    leads = chosen.signature.leads_dump
    index = sum(each.start() < at for each in dumps) - (0 if leads else 1)
    if index not in range(len(dumps)):
        return None
    stats = dumps[index]
    if any(min(at, stats.start()) < other < max(at, stats.start()) for other in others):
        return None
    diagnosis.limit_bytes = amount(stats["limit"]) or None
    diagnosis.in_use_bytes = amount(stats["used"])
    diagnosis.lines += [f"Limit: {stats['limit']}", f"InUse: {stats['used']}"]
    dump = log.records[dumps[index - 1].end() if index else 0 : stats.start()]
    groups = [Chunks(count=int(count), bytes=int(size)) for count, size in _GROUP.findall(dump)]
    diagnosis.largest = sorted(groups, key=lambda g: -g.count * g.bytes)[:LARGEST_GROUPS]
    if drawn := _MAP.search(log.records, stats.end(), stats.end() + NEAR):
        diagnosis.map = drawn[1]
    if not diagnosis.limit_bytes:  # CUDA's own pool has none but the card's
        card = _CARD.search(dump)
        diagnosis.limit_bytes = int(card[2]) if card else None
        return int(card[1]) if card else None
    grown, size = _grown(dump, diagnosis.in_use_bytes), diagnosis.requested_bytes
    margin = 1 if _DRIVER_REFUSED.search(dump) else 2  # a pool also stops short by itself
    if grown and size and diagnosis.limit_bytes - grown > margin * size:
        diagnosis.cause = "crowded"
    if free := _FREE.search(dump):
        return amount(free[1]) + amount(free[2])
    return diagnosis.limit_bytes - diagnosis.in_use_bytes


def _grown(dump: str, in_use: int) -> int | None:
    """How much the pool had taken. TensorFlow 1.11 only lists the chunks, which may be cut off."""
    if said := _GROWN.search(dump):
        return amount(said[1])
    chunks = [(kind, int(size)) for kind, size in _CHUNK.findall(dump)]
    is_whole = sum(size for kind, size in chunks if kind == "Chunk") == in_use
    return sum(size for _, size in chunks) if is_whole else None


def _read_op(diagnosis: OomDiagnosis, twins: list[Evidence]) -> None:
    nears = [each.log.records[each.span[1] : each.span[1] + NEAR] for each in twins]
    nears = [near.partition("OOMwhenallocating")[0] for near in nears]
    node, eager = (next(filter(None, map(p.search, nears)), None) for p in (_NODE, _EAGER_OP))
    if node and not node[1].endswith("PartitionedCall"):  # which is a whole compiled step
        diagnosis.op = node[1]
        diagnosis.during = "update" if _UPDATE.search(node[1]) else "forward"
    elif eager:
        diagnosis.op = eager[1]  # a gradient runs the model's own ops, so its pass is unknown
    else:
        diagnosis.during = pytorch.read_pass(twins[-1])
    if diagnosis.op and _BACKWARD.search(diagnosis.op):
        diagnosis.during = "backward"
