"""Runs steps in the way that a metric names.

A loop is a generator, which yields each time that it wants one more step. So it serves a model,
whose step can be called, and a script, which says when it has made one.
"""

import gc
import os
import statistics
import tempfile
import time
import tracemalloc
from typing import Callable, Generator, List, NamedTuple, Tuple

from .census import Tally, count_places, count_types, gained
from .floor import FIRST_STEPS, LEAK_BYTES, courses_of, follow_until, piled_up
from .framework import Framework, read_settings
from .process import most_file_bytes, resident_bytes, resident_high_water, restart_high_water
from .protocol import MOST_RISING_STEPS, RISE, Done, Event, Request, Sample, Step
from .tree_memory import TreeMemory, process_family
from .turns import share_cores, swap_turns

LEAK_SAMPLES, LEAK_LEAST_STEPS = 200, 32
COLLECTIONS = 16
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


def take_sample(work: Workload, tree: TreeMemory, steps: int) -> Sample:
    """A loader's process may be what leaks, so the whole tree is read."""
    whole = tree.read(process_family(os.getpid())) - work.baseline
    sample = Sample(steps, whole, work.framework.current())
    work.send(sample)
    return sample


def follow_memory(work: Workload) -> Steps:
    """Report memory between steps, for `duration` seconds and then while the answer is open."""
    request, start = work.request, time.monotonic()
    steps, horizon, sent = 0, request.duration, start
    samples: List[Sample] = []
    tree = TreeMemory(tempfile.gettempdir(), 0)
    while True:
        yield
        steps += 1
        now, used = time.monotonic(), resident_bytes() - work.baseline
        if steps == 1:  # it traces and compiles, and can outlast all the others
            began, first = now, used
        # Quick steps can exhaust the budget between two timed samples, so their count matters too.
        is_due = not samples or steps >= samples[-1].at * (1 + 1 / LEAK_LEAST_STEPS)
        if is_due or now - sent >= horizon / LEAK_SAMPLES:
            samples.append(take_sample(work, tree, steps))
            sent = now
        is_over = steps >= LEAK_LEAST_STEPS and now - began >= horizon
        if is_over:
            horizon = follow_until(samples, now - began, request.duration)
            is_over = now - began >= horizon
        grown = max(used - first, samples[-1].resident - samples[0].resident)
        if is_over or now - start >= request.deadline or grown >= request.most_growth:
            return Done(say_growth(samples))


def say_growth(samples: List[Sample]) -> str:
    """The height of garbage or of a cache, where there is much of it and no leak. Else the pace."""
    at = [each.at for each in samples]
    resident, pool = [each.resident for each in samples], [each.pool or 0 for each in samples]
    height = max(piled_up(at, resident), piled_up(at, pool))
    rises = any(
        each.keeps_rising or (each.rise >= LEAK_BYTES and not each.is_quiet)
        for each in courses_of(samples)
    )
    if height >= LEAK_BYTES / 2 and not rises:
        return f"{height:.0f} bytes piled up"
    return f"{fastest_growth(samples):.0f} bytes of growth a step"


def fastest_growth(samples: List[Sample]) -> float:
    return max((each.rate for each in courses_of(samples)), default=0)


def examine_memory(work: Workload) -> Steps:
    """Run as many steps as other processes did, but collect garbage before each sample.

    Counting leaves holes in the heap that a slow leak could fill unseen, so it comes afterwards.
    Only a cache has to be counted before it fills.
    """
    request, start = work.request, time.monotonic()
    tree, stride = TreeMemory(tempfile.gettempdir(), 0), max(request.steps // COLLECTIONS, 1)
    steps, first = 0, None
    while steps < request.steps and time.monotonic() - start < request.deadline:
        more = 1 if steps < FIRST_STEPS else stride
        yield from repeat(work, more)
        steps += more
        if steps == FIRST_STEPS and request.counts_early:
            collect()
            first = count_types()
        collect()
        take_sample(work, tree, steps)
    earlier_steps = steps - FIRST_STEPS if first else 0
    yield from count_piles(work, max(stride // 2, 2), first or count_types(), earlier_steps)
    return Done()


def count_piles(
    work: Workload, steps: int, first: Tally, earlier_steps: int
) -> Generator[None, None, None]:
    """Tell what Python has kept since the `first` count, and what garbage one step leaves."""
    tracemalloc.start()
    places = []
    for _ in range(2):  # what the first steps hold only stands in for what was there before
        yield from repeat(work, steps)
        collect()
        places.append(count_places())
    is_collected = gc.isenabled()
    gc.disable()
    yield
    places.append(count_places())
    tracemalloc.stop()
    with_garbage = count_types()
    if is_collected:
        gc.collect()
    kept = count_types()
    for each in (
        *gained("kept", "type", first, kept, earlier_steps + 2 * steps + 1),
        *gained("kept", "place", places[0], places[1], steps),
        *gained("garbage", "type", kept, with_garbage, 1),
        *gained("garbage", "place", places[1], places[2], 1),
    ):
        work.send(each)


def collect() -> None:
    """Where the model has turned the collector off, its garbage is a leak."""
    if gc.isenabled():
        gc.collect()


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
