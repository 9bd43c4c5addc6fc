"""The ways to run a model's steps: to see whether they fit, whether they leak, and how fast."""

import gc
import time
from typing import Any, Callable, Dict, List, Tuple

from . import resident
from .channel import Channel
from .turns import TurnPipes

Step = Callable[[], None]

LEAK_SAMPLES = 200
LEAK_LEAST_STEPS = 32
LEAK_MOST_EXTENSION = 5
COLLECT_AT = 0.75
# Growth, up to the collection, that the parent would call neither quiet nor a leak.
CREEP_LEAST, CREEP_PER_STEP, CREEP_MOST = 2**20, 1024, 14 * 2**20
WARM_UP_SECONDS = 0.3
TIMED_SECONDS = 1.0
TIMED_LEAST_STEPS = 5
TIMED_MOST_SAMPLES = 100


def repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()
        resident.current()  # notes the file pages as they are now


def follow_memory(
    step: Step, pool: Callable[[], Any], baseline: int, request: Dict[str, Any], channel: Channel
) -> None:
    """Report memory between steps, for `duration` seconds or a least number of steps.

    One full collection is made, late. A window shorter than the collector's own period would
    otherwise show garbage as a clean leak.
    """
    start = sent = time.monotonic()
    steps, progress, collected, horizon = 0, 0.0, False, request["duration"]
    history: List[Tuple[int, int, int]] = []
    while progress < 1:
        step()
        steps += 1
        now, used = time.monotonic(), resident.current() - baseline
        if steps == 1:  # it traces and compiles, and can outlast all the others
            began, first = now, used
        if steps <= LEAK_LEAST_STEPS or now - sent >= horizon / LEAK_SAMPLES:
            pooled = pool()
            channel.send("sample", at=steps, resident=used, pool=pooled)
            history.append((steps, used, pooled or 0))
            sent = now
        if not collected and now - began >= COLLECT_AT * horizon and _is_creeping(history):
            horizon = min(horizon * 1.25, request["duration"] * LEAK_MOST_EXTENSION)
        progress = max(
            min((now - began) / horizon, steps / LEAK_LEAST_STEPS),
            (now - start) / request["deadline"],
            (used - first) / request["most_growth"],
        )
        if progress >= COLLECT_AT and not collected:
            collected = True
            if gc.isenabled():
                gc.collect()


def _is_creeping(history: List[Tuple[int, int, int]]) -> bool:
    """Rising since warm-up, but by too little so far for a verdict either way."""
    last = history[-1]
    first = next(sample for sample in history if sample[0] >= last[0] / 3)
    growth = max(last[1] - first[1], last[2] - first[2])
    return max(CREEP_LEAST, CREEP_PER_STEP * (last[0] - first[0])) < growth < CREEP_MOST


def time_steps(step: Step, request: Dict[str, Any], baton: TurnPipes) -> List[float]:
    """Seconds a step. Steps too quick for a sample each are timed in groups."""
    baton.share_cores(request["threads"])
    repeat(step, request["steps"])
    _time(step, WARM_UP_SECONDS)
    samples: List[float] = []
    spent, more = 0.0, True
    while baton.swap(more) or more:
        seconds, steps = _time(step, TIMED_SECONDS / TIMED_MOST_SAMPLES)
        samples.append(seconds / steps)
        spent += seconds
        more = len(samples) < TIMED_LEAST_STEPS or spent < TIMED_SECONDS
    return samples


def _time(step: Step, least_seconds: float) -> Tuple[float, int]:
    steps, began, elapsed = 0, time.perf_counter(), 0.0
    while elapsed < least_seconds:
        step()
        steps, elapsed = steps + 1, time.perf_counter() - began
    return elapsed, steps
