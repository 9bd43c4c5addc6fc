"""Loads a model, and runs its steps in the way that a metric names."""

import gc
import os
import statistics
import sys
import time
import types
from typing import Any, Callable, List, NamedTuple, Tuple, Union

from .floor import LEAK_BYTES, QUIET_BYTES, QUIET_PER_STEP, floors, rate
from .framework import Framework, read_switches
from .process import resident_bytes, resident_high_water, restart_high_water
from .protocol import RISE, Done, Event, Ready, Request, Sample, Step, WorkerError
from .turns import share_cores, swap_turns


def load_build(source: Union[bytes, str], path: str, name: str) -> Callable[..., Any]:
    sys.path.insert(0, os.path.dirname(path))
    sys.argv[:] = [path]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    build: Callable[..., Any] = module.build
    return build


LEAK_SAMPLES, LEAK_LEAST_STEPS, LEAK_MOST_EXTENSION = 200, 32, 5
COLLECT_AT = 0.75
WARM_UP_SECONDS, TIMED_SECONDS = 0.3, 1.0
TIMED_LEAST_STEPS, TIMED_MOST_SAMPLES = 5, 100
# A peak is watched for so many steps within so many seconds, and for more if they are quick.
WATCHES = (9, 10), (128, 0.1)
# A peak that has risen is watched as long again, up to this step. A leak's never stops rising.
MOST_RISING_STEPS = 32
RESIDENT_NOISE = 2**19


class Workload(NamedTuple):
    step: Callable[[], None]
    framework: Framework
    request: Request
    baseline: int
    send: Callable[[Event], None]


def run_model(
    build: Callable[..., Any],
    loop: Callable[[Workload], Done],
    framework: Framework,
    request: Request,
    send: Callable[[Event], None],
) -> Done:
    baseline = restart_high_water()
    send(Ready(baseline))
    try:
        step = build(**request.params)
        if not callable(step):
            raise WorkerError("build() must return a function that runs one step")
        done = loop(Workload(lambda: framework.finish(step()), framework, request, baseline, send))
    except Exception:
        if framework.has_refused_silently():
            print("The pool had refused a request.", file=sys.stderr)  # see oom/signatures.toml
        raise
    return done._replace(
        pool_peak=done.pool_peak or framework.peak(),
        pool_used=done.pool_used or framework.pool_used(),
        resident_peak=max(done.resident_peak or 0, resident_high_water() - baseline),
        settings=read_switches(framework.keras),
    )


def repeat(work: Workload, count: int) -> None:
    for _ in range(count):
        work.step()
        resident_bytes()  # notes the file pages as they are now


def run_steps(work: Workload) -> Done:
    repeat(work, 1)
    # Autotuning takes whatever room it finds in the first step, so later ones are read apart.
    peak, used = work.framework.peak(), work.framework.pool_used()
    is_apart = work.request.steps > 1 and work.framework.reset_peak()
    repeat(work, work.request.steps - 1)
    return Done(first_peak=peak if is_apart else None, pool_used=used)


def read_peak(work: Workload) -> Done:
    repeat(work, work.request.steps)
    peak = work.framework.peak() or resident_high_water() - work.baseline
    return Done(f"{peak} bytes at the peak")


def watch_peak(work: Workload) -> Done:
    """Go on past the steps that were asked for, to see whether a later one needs more.

    The first step is left out of that, since building and autotuning can hide the others.
    """
    framework, request = work.framework, work.request
    repeat(work, 1)
    done = Done(peak_step=1, pool_used=framework.pool_used())
    first_peak, resident, pool, highest = framework.peak(), 0, 0, 0.0
    is_apart, number, began = False, 1, time.monotonic()
    while number < request.steps or is_worth_watching(number, done.peak_step, began, request):
        number += 1
        resident = max(resident, resident_high_water() - work.baseline)
        work.send(Step(number, resident))
        restart_high_water()
        is_apart = framework.reset_peak()
        repeat(work, 1)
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


def follow_memory(work: Workload) -> Done:
    """Report memory between steps, for `duration` seconds or a least number of steps.

    One full collection is made, late. A window shorter than the collector's own period would
    otherwise show garbage as a clean leak.
    """
    request, start = work.request, time.monotonic()
    steps, progress, collected, horizon, sent = 0, 0.0, False, request.duration, start
    samples: List[Sample] = []
    while progress < 1:
        work.step()
        steps += 1
        now, used = time.monotonic(), resident_bytes() - work.baseline
        if steps == 1:  # it traces and compiles, and can outlast all the others
            began, first = now, used
        # Quick steps can exhaust the budget between two timed samples, so their count matters too.
        is_due = not samples or steps >= samples[-1].at * (1 + 1 / LEAK_LEAST_STEPS)
        if is_due or now - sent >= horizon / LEAK_SAMPLES:
            samples.append(Sample(steps, used, work.framework.current()))
            work.send(samples[-1])
            sent = now
        if not collected and now - began >= COLLECT_AT * horizon and is_creeping(samples):
            horizon = min(horizon * 1.25, request.duration * LEAK_MOST_EXTENSION)
        progress = max(
            min((now - began) / horizon, steps / LEAK_LEAST_STEPS),
            (now - start) / request.deadline,
            (used - first) / request.most_growth,
        )
        if progress >= COLLECT_AT and not collected:
            collected = True
            if gc.isenabled():
                gc.collect()
    return Done(f"{fastest_growth(samples):.0f} bytes of growth a step")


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


def time_steps(work: Workload) -> Done:
    """Steps too quick for a sample each are timed in groups."""
    share_cores(work.request)
    repeat(work, work.request.steps)
    time_group(work, WARM_UP_SECONDS)
    samples: List[float] = []
    spent, more = 0.0, True
    while swap_turns(work.request, more) or more:
        seconds, steps = time_group(work, TIMED_SECONDS / TIMED_MOST_SAMPLES)
        samples.append(seconds / steps)
        spent += seconds
        more = len(samples) < TIMED_LEAST_STEPS or spent < TIMED_SECONDS
    return Done(f"{statistics.median(samples):.4g} seconds a step", step_seconds=samples)


def time_group(work: Workload, least_seconds: float) -> Tuple[float, int]:
    steps, began, elapsed = 0, time.perf_counter(), 0.0
    while elapsed < least_seconds:
        work.step()
        steps, elapsed = steps + 1, time.perf_counter() - began
    return elapsed, steps
