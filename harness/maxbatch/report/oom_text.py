"""An OOM's diagnosis in plain words, for the report, the issue and `explain` alike."""

import itertools

from maxbatch.results.format import Allocation, Chunks, OomDiagnosis
from maxbatch.units import show_bytes

MAP_LEGEND = "each mark is a hundredth of the pool: * in use, x padding, _ free"
_DURING = {
    "forward": " in the forward pass",
    "backward": " in the backward pass",
    "update": " in the optimizer's update",
    None: "",
}


def request(refused: Allocation | None, diagnosis: OomDiagnosis) -> str:
    size = diagnosis.requested_bytes
    what = "A request"
    if refused and refused.shape is not None:
        what = f"A {f'{refused.dtype} ' if refused.dtype else ''}tensor of shape {refused.shape}"
    elif not size:
        what = "A request of unknown size"
    if size and diagnosis.is_rounded:
        what += f" for about {show_bytes(size)}"
    elif size:
        what += f" for {show_bytes(size)} ({size:,} bytes)"
    during = _DURING[diagnosis.during]
    if diagnosis.op:
        return f"{what}, made by {diagnosis.op}{during}, was refused."
    return f"{what} was refused{during}."


def cause(diagnosis: OomDiagnosis) -> str:
    size, limit, used = diagnosis.requested_bytes, diagnosis.limit_bytes, diagnosis.in_use_bytes
    most = show_bytes(limit or 0)
    held = f"{show_bytes(used or 0)} of {most} was in use"
    match diagnosis.cause:
        case "too_large" if size and limit and size > limit:
            return f"It could never fit: it alone is more than the limit of {most}."
        case "too_large":
            return "It could never fit on this device."
        case "full" if not limit:
            return "The pool was full: less was free than the request."
        case "full":
            padding = (diagnosis.map or "").count("x")
            wasted = f" About {padding}% of the pool was padding." if padding >= 5 else ""
            if (size or 0) + (used or 0) <= (limit or 0):
                return f"The pool was full: {held}, and overhead and gaps took the rest.{wasted}"
            return f"The pool was full: {held}, which left less than the request.{wasted}"
        case "fragmented":
            known = f"{held}, so " if limit else ""
            return f"The pool was fragmented: {known}enough was free, but not in one piece."
        case "crowded":
            return f"The pool could not grow, as if another process held the rest: only {held}."
    if size and limit and used is not None:
        return f"{held}, and by the log's own figures the request should have fitted."
    unknown = "what was in use" if limit else f"the limit{'' if used else ' and what was in use'}"
    lacks = unknown if size else "the request's size"
    known = f"{held}. " if limit and used else ""
    return (
        f"{known}The log does not give {lacks}, so it cannot tell a full pool from a fragmented "
        f"one{'' if size and limit else ', or from one tensor that could never fit'}."
    )


def group(chunks: Chunks) -> str:
    total = f" = {show_bytes(chunks.count * chunks.bytes)}" if chunks.count > 1 else ""
    return f"{chunks.count} x {show_bytes(chunks.bytes)}{total}"


def stretches(drawn: str) -> list[tuple[str, int]]:
    kinds = {"*": "used", "x": "padding"}
    return [(kinds.get(mark, "free"), len(list(run))) for mark, run in itertools.groupby(drawn)]
