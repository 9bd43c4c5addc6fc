"""Runs steps in the way that a metric names.

A loop is a generator, which yields each time that it wants one more step. So it serves a model,
whose step can be called, and a script, which says when it has made one.
"""

import gc
import os
import statistics
import tempfile
import time
from typing import Callable, Generator, List, NamedTuple, Tuple

from .floor import LEAK_BYTES, QUIET_BYTES, QUIET_PER_STEP, floors, rate
from .framework import Framework, read_settings
from .process import most_file_bytes, resident_bytes, resident_high_water, restart_high_water
from .protocol import MOST_RISING_STEPS, RISE, Done, Event, Request, Sample, Step
from .tree_memory import TreeMemory, process_family
from .turns import share_cores, swap_turns

LEAK_SAMPLES, LEAK_LEAST_STEPS, LEAK_MOST_EXTENSION = 200, 32, 5
COLLECT_AT = 0.75
WARM_UP_SECONDS, TIMED_SECONDS = 0.3, 1.0
TIMED_LEAST_STEPS, TIMED_MOST_SAMPLES = 5, 100
# A peak is watched for so many steps within so many seconds, and for more if they are quick.
WATCHES = (9, 10), (128, 0.1)
RESIDENT_NOISE = 2**19


class Workload(NamedTuple):
    framework: Framework
    request: Request
    baseline: int
    send: Callable[[Event], None]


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


def read_peak(work: Workload) -> Steps:
    yield from repeat(work, work.request.steps)
    peak = work.framework.peak() or resident_high_water() - work.baseline
    return Done(f"{peak} bytes at the peak")


def watch_peak(work: Workload) -> Steps:
    """Go on past the steps that were asked for, to see whether a later one needs more.

    The first step is left out of that, since building and autotuning can hide the others.
    """
    framework, request = work.framework, work.request
    yield from repeat(work, 1)
    done = Done(peak_step=1, pool_used=framework.pool_used())
    first_peak, resident, pool, highest = framework.peak(), 0, 0, 0.0
    is_apart, number, began = False, 1, time.monotonic()
    while number < request.steps or is_worth_watching(number, done.peak_step, began, request):
        number += 1
        resident = max(resident, resident_high_water() - work.baseline)
        work.send(Step(number, resident))
        restart_high_water()
        is_apart = framework.reset_peak()
        yield from repeat(work, 1)
        pool = max(pool, framework.peak() or 0)
        peak = pool if request.pool_bytes else resident_high_water() - work.baseline
        if number == 2 or peak > highest * RISE + (0 if request.pool_bytes else RESIDENT_NOISE):
            done, highest = done._replace(peak_step=number), peak
    first_peak = first_peak if is_apart else None
    return done._replace(first_peak=first_peak, pool_peak=pool, resident_peak=resident)


def is_worth_watching(steps: int, peak_step: int, began: float, request: Request) -> bool:
    seconds = time.monotonic() - began
    is_rising = steps > 2 and peak_step > 2 and steps <= 2 * peak_step
    if seconds > request.deadline or (is_rising and steps >= MOST_RISING_STEPS):
        return False
    return is_rising or any(steps < most and seconds < limit for most, limit in WATCHES)


def follow_memory(work: Workload) -> Steps:
    """Report memory between steps, for `duration` seconds or a least number of steps.

    One full collection is made, late. A window shorter than the collector's own period would
    otherwise show garbage as a clean leak.
    """
    request, start = work.request, time.monotonic()
    steps, progress, collected, horizon, sent = 0, 0.0, False, request.duration, start
    samples: List[Sample] = []
    tree = TreeMemory(tempfile.gettempdir(), 0)  # a loader's process may be what leaks
    copied = 0
    while progress < 1:
        yield
        steps += 1
        now, used = time.monotonic(), resident_bytes() - work.baseline
        if steps == 1:  # it traces and compiles, and can outlast all the others
            began, first = now, used
        # Quick steps can exhaust the budget between two timed samples, so their count matters too.
        is_due = not samples or steps >= samples[-1].at * (1 + 1 / LEAK_LEAST_STEPS)
        if is_due or now - sent >= horizon / LEAK_SAMPLES:
            whole = tree.read(process_family(os.getpid())) - work.baseline - copied
            samples.append(Sample(steps, whole, work.framework.current()))
            work.send(samples[-1])
            sent = now
        if not collected and now - began >= COLLECT_AT * horizon and is_creeping(samples):
            horizon = min(horizon * 1.25, request.duration * LEAK_MOST_EXTENSION)
        progress = max(
            min((now - began) / horizon, steps / LEAK_LEAST_STEPS),
            (now - start) / request.deadline,
            max(used - first, samples[-1].resident - samples[0].resident) / request.most_growth,
        )
        if progress >= COLLECT_AT and not collected:
            collected = True
            copied = collect_once(tree)
    return Done(f"{fastest_growth(samples):.0f} bytes of growth a step")


def collect_once(tree: TreeMemory) -> int:
    """Returns the bytes that it cost: it copies each page that it visits and a fork shares."""
    family = process_family(os.getpid())
    before = max(tree.read(family), tree.read(family))
    if gc.isenabled():
        gc.collect()
    return max(tree.read(family) - before, tree.read(family) - before, 0) * (len(family) > 1)


def is_creeping(samples: List[Sample]) -> bool:
    """Rising since warm-up, but by too little so far for a verdict either way."""
    last = samples[-1]
    first = next(sample for sample in samples if sample.at >= last.at / 3)
    growth = max(last.resident - first.resident, (last.pool or 0) - (first.pool or 0))
    return max(QUIET_BYTES, QUIET_PER_STEP * (last.at - first.at)) < growth < LEAK_BYTES * 7 / 8


def fastest_growth(samples: List[Sample]) -> float:
    """Of resident memory and the pool."""
    memories = [each.resident for each in samples], [each.pool or 0 for each in samples]
    found = [floors([each.at for each in samples], memory) for memory in memories]
    return max(rate(each[0], each[-1]) if each else 0 for each in found)


def time_steps(work: Workload) -> Steps:
    """Steps too quick for a sample each are timed in groups."""
    share_cores(work.request)
    yield from repeat(work, work.request.steps)
    yield from time_group(WARM_UP_SECONDS)
    samples: List[float] = []
    spent, more = 0.0, True
    while swap_turns(work.request, more) or more:
        seconds, steps = yield from time_group(TIMED_SECONDS / TIMED_MOST_SAMPLES)
        samples.append(seconds / steps)
        spent += seconds
        more = len(samples) < TIMED_LEAST_STEPS or spent < TIMED_SECONDS
    return Done(f"{statistics.median(samples):.4g} seconds a step", step_seconds=samples)


def time_group(least_seconds: float) -> Generator[None, None, Tuple[float, int]]:
    steps, began, elapsed = 0, time.perf_counter(), 0.0
    while elapsed < least_seconds:
        yield
        steps, elapsed = steps + 1, time.perf_counter() - began
    return elapsed, steps
