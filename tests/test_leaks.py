import dataclasses
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maxbatch.metrics.base import Group
from maxbatch.metrics.leak import Growth, LeakRate, agree, follow_until, growth
from maxbatch.results.format import Leak, Pile, Samples, Trial
from maxbatch.worker.protocol import Sample, thinned
from support import HERE, MIB, make_cell, make_subject

STEPS = list(range(10, 2001, 10))
sizes = st.integers(1, 2000).map(lambda count: count * MIB)


def of(curve):
    return growth(STEPS, [int(curve(step)) for step in STEPS])


@given(st.integers(20_000, 10**7), sizes, st.randoms(use_true_random=False))
def test_steady_growth_is_a_leak_under_warm_up_noise_and_teeth(rate, warm_up, random):
    found = of(lambda x: warm_up * min(x / 300, 1) + rate * (x + x % 170 + random.uniform(0, 30)))
    assert found.verdict == "leak"
    assert found.rate == pytest.approx(rate, rel=0.15)
    assert found.low <= found.rate <= found.high


@given(sizes, st.integers(10, 1600))
def test_a_plateau_is_never_a_leak(height, reached):
    verdict = of(lambda x: height * min(x / reached, 1)).verdict
    assert verdict == "none" if reached <= 1300 else verdict != "leak"


@given(sizes, st.integers(10, 600))
def test_a_filling_cache_is_never_a_leak(height, pace):
    assert of(lambda x: height * (1 - math.exp(-x / pace))).verdict != "leak"


@given(sizes, st.integers(2, 190).map(lambda n: n * 10))
def test_a_sawtooth_is_never_a_leak(height, period):
    verdict = of(lambda x: height * (x % period) / period).verdict
    assert verdict == "none" if period <= 800 else verdict != "leak"


@given(sizes, st.integers(10, 2000))
def test_one_jump_is_never_a_leak(height, at):
    assert of(lambda x: height * (x >= at)).verdict != "leak"


def test_doubt_is_inconclusive():
    assert of(lambda x: 5000 * x).verdict == "inconclusive"  # steady, but under the floor
    assert growth([1, 2, 3], [0, 100 * MIB, 200 * MIB]).verdict == "inconclusive"
    assert agree([Growth("leak", 2, 1, 3), Growth("none", 0, 0, 0)]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (("none", 0, 0), ("leak", 90, 110), "regression"),
        (("leak", 90, 110), ("none", 0, 0), "improvement"),
        (("leak", 90, 110), ("leak", 100, 120), "unchanged"),
        (("leak", 90, 110), ("leak", 190, 210), "regression"),
        (("none", 0, 0), ("none", 1, 2), "unchanged"),
        (("inconclusive", 0, 9), ("leak", 90, 110), "inconclusive"),
    ],
)
def test_verdicts(before, after, verdict):
    leaks = [
        Leak(verdict=found, size=1, low=low, high=high) for found, low, high in (before, after)
    ]
    cells = [make_cell("a", None, None, leak=leak) for leak in leaks]
    assert LeakRate().judge(*cells, 0.05, stored=False).verdict == verdict


def follow(curve, dies_at=math.inf):
    """The samples of a process that runs 100 steps a second, with a duration of 20."""
    samples, horizon, step = [], 20.0, 0
    while step / 100 < horizon and step < dies_at:
        step += max(1, min(step // 8, round(horizon)))
        samples.append(Sample(step, int(curve(step)), None))
        if step / 100 >= horizon:
            horizon = follow_until(samples, step / 100, 20)
    return thinned(samples)


def measured(kept=lambda x: 0, garbage=lambda x: 0, dies_at=math.inf, piles=(), **fields):
    """Drives the real policy over processes whose memory is what they keep plus their garbage."""
    subject, metric = make_subject("m", 1024 * MIB), LeakRate()
    subject.model = dataclasses.replace(subject.model, size=1)
    group, cell = Group([subject], [], 0.05, 1), subject.cell
    while attempts := metric.next_trials(subject, group):
        (attempt,) = attempts
        trial = Trial(**attempt._asdict(), outcome="fit", seconds=1)
        if attempt.collects:
            at = [1, 2, *range(3, attempt.steps + attempt.steps // 16, attempt.steps // 16)]
            trial.samples = Samples(at=at, resident=[int(kept(x)) for x in at])
            trial = Trial(**dict(trial) | {"piles": list(piles)} | fields)
        else:
            rows = follow(lambda x: kept(x) + garbage(x), dies_at)
            trial.samples = Samples(at=[x.at for x in rows], resident=[x.resident for x in rows])
            trial = Trial(**dict(trial) | {"outcome": "oom" if dies_at < math.inf else "fit"})
        cell.trials.append(trial)
    cell.leak = metric.summary(subject, group)["leak"]
    return cell


def steps_of(cell):
    return [trial.samples.at[-1] for trial in cell.trials]


def teeth(height, period):
    return lambda x: height * (x % period) / period


def cache(height, reached):
    return lambda x: height * min(x / reached, 1)


some = settings(max_examples=25)
noises = st.integers(0, 2**16).map(lambda size: lambda x: hash((x, size)) % (size + 1))


@some
@given(st.integers(1200, 10**6), st.integers(0, 200 * MIB), noises)
def test_a_slow_leak_is_followed_until_it_shows(rate, warm_up, noise):
    cell = measured(lambda x: cache(warm_up, 300)(x) + rate * x + noise(x))
    assert cell.leak.verdict == "leak"
    assert cell.leak.bytes_per_step == pytest.approx(rate, rel=0.1)
    assert max(steps_of(cell)[:3]) <= (2020 if rate > 15_000 else 20_200)


@some
@given(st.integers(0, 7 * MIB), noises)
def test_level_memory_takes_no_more_time_than_was_asked(warm_up, noise):
    cell = measured(lambda x: cache(warm_up, 300)(x) + noise(x))
    assert (cell.leak.verdict, LeakRate().label(cell)) == ("none", "no leak")
    assert steps_of(cell) == pytest.approx([2000] * 3, abs=20)


@some
@given(st.integers(24, 2000), st.integers(50, 20_000).filter(lambda n: n % 5 and n % 2), noises)
def test_garbage_is_called_garbage(mib, period, noise):
    cell = measured(noise, teeth(mib * MIB, period))
    assert cell.leak.verdict == "garbage"
    if not cell.leak.is_rising:
        assert cell.leak.piled_bytes == pytest.approx(mib * MIB, rel=0.2)


@some
@given(st.integers(20_000, 10**6), sizes, st.integers(50, 20_000))
def test_garbage_hides_no_leak(rate, height, period):
    cell = measured(lambda x: rate * x, teeth(height, period))
    assert cell.leak.verdict == "leak"
    assert verdict_of(measured(), cell) == "regression"


@some
@given(st.integers(20, 2000), st.integers(100, 1400), noises)
def test_a_cache_is_followed_until_it_is_level(mib, pace, noise):
    cell = measured(lambda x: mib * MIB * (1 - math.exp(-x / pace)) + noise(x))
    assert cell.leak.verdict == "none"
    assert cell.leak.piled_bytes == pytest.approx(mib * MIB, rel=0.15)
    assert "levels off" in LeakRate().label(cell)


def test_teeth_on_a_rising_floor_are_not_taken_for_all_the_garbage():
    """As where some garbage lives to be old, and the full collection never comes."""
    low_teeth_later = lambda x: teeth(30 * MIB if x < 1300 else 10 * MIB, 131)(x)  # noqa: E731
    leak = measured(garbage=lambda x: 8000 * x + low_teeth_later(x)).leak
    assert (leak.verdict, leak.is_rising) == ("garbage", True)


def test_a_slight_rise_beside_much_garbage_is_no_leak_and_does_not_pass():
    piles = [Pile(fate="garbage", by="type", name="dict", count=9, bytes=9000, steps=1)]
    cell = measured(lambda x: 1500 * x, lambda x: 4500 * x, piles=piles)
    assert cell.leak.verdict == "garbage"
    assert verdict_of(measured(), cell) == "regression"


def test_memory_that_is_freed_once_hides_no_leak():
    assert measured(lambda x: 500 * MIB * (x < 900) + 50_000 * x).leak.verdict == "leak"


def test_a_small_cache_that_fills_for_longer_than_the_duration_is_no_leak():
    assert measured(cache(13 * MIB, 5000)).leak.verdict == "none"


@pytest.mark.parametrize(("left", "verdict"), [(0, "leak"), (2000, "garbage")])
def test_a_little_garbage_must_be_seen_since_a_slow_leak_can_fill_holes(left, verdict):
    piles = [Pile(fate="garbage", by="type", name="list", count=1, bytes=left, steps=1)]
    cell = measured(garbage=lambda x: 2000 * min(x, 5000), dies_at=5000, piles=piles)
    assert cell.leak.verdict == verdict


def test_nothing_is_a_leak_until_garbage_is_ruled_out():
    cell = measured(lambda x: MIB * x, outcome="crash", samples=None, message="Killed.")
    assert cell.leak.verdict == "inconclusive"
    assert LeakRate().sentence(cell).endswith("The process that collects garbage failed: Killed.")


def verdict_of(before, after):
    return LeakRate().judge(before, after, 0.05, stored=False).verdict


KINDS = {
    "level": {},
    "heavy": {"kept": lambda x: 300 * MIB},
    "small cache": {"kept": cache(12 * MIB, 500)},
    "cache": {"kept": cache(200 * MIB, 500)},
    "garbage": {"garbage": teeth(48 * MIB, 131)},
    "more garbage": {"garbage": teeth(480 * MIB, 131)},
    "endless garbage": {"garbage": lambda x: 100_000 * x},
    "faster garbage": {"garbage": lambda x: 200_000 * x},
    "fatal garbage": {"garbage": lambda x: 100_000 * x, "dies_at": 1000},
    "slow leak": {"kept": lambda x: 2000 * x},
    "leak": {"kept": lambda x: 100_000 * x},
    "leak and garbage": {"kept": lambda x: 100_000 * x, "garbage": teeth(100 * MIB, 31)},
}


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        *((kind, kind, "unchanged") for kind in KINDS),
        ("level", "small cache", "unchanged"),
        ("level", "cache", "regression"),
        ("heavy", "cache", "unchanged"),
        ("cache", "level", "improvement"),
        ("level", "garbage", "regression"),
        ("garbage", "level", "improvement"),
        ("garbage", "more garbage", "regression"),
        ("level", "endless garbage", "regression"),
        ("more garbage", "endless garbage", "inconclusive"),
        ("endless garbage", "faster garbage", "regression"),
        ("endless garbage", "fatal garbage", "regression"),
        ("endless garbage", "leak", "regression"),
        ("more garbage", "slow leak", "regression"),
        ("slow leak", "more garbage", "regression"),
        ("slow leak", "cache", "regression"),
        ("leak", "garbage", "improvement"),
        ("leak", "leak and garbage", "regression"),
    ],
)
def test_no_kind_of_loss_passes(before, after, verdict):
    assert verdict_of(measured(**KINDS[before]), measured(**KINDS[after])) == verdict


def test_what_python_cannot_see_is_said_to_be_elsewhere():
    piles = [Pile(fate="kept", by="type", name="int", count=9, bytes=250, steps=2000)]
    sentence = LeakRate().sentence(measured(**KINDS["leak"], piles=piles))
    assert sentence.endswith("outside Python's objects, by native code or a child process")
    assert " int " not in sentence
    piles.append(Pile(fate="kept", by="place", name="ops.py:7", count=9, bytes=200_000, steps=2))
    sentence = LeakRate().sentence(measured(**KINDS["leak"], piles=piles))
    assert "Python allocates most at ops.py:7 (97.7 KiB a step)" in sentence
    assert sentence.endswith("which points to native code")


@pytest.mark.parametrize(
    ("kind", "before", "after", "confirms"),
    [
        ("leak", "3 bytes of growth a step", "99000 bytes of growth a step", True),
        ("leak", "50000000 bytes piled up", "99000 bytes of growth a step", True),
        ("leak", "3 bytes of growth a step", "50000000 bytes piled up", False),
        ("garbage", "3 bytes of growth a step", "50000000 bytes piled up", True),
        ("garbage", "49000000 bytes piled up", "50000000 bytes piled up", False),
        ("garbage", "3 bytes of growth a step", "9 bytes of growth a step", False),
        ("garbage", "It ended with no result.", "50000000 bytes piled up", False),
    ],
)
def test_a_script_must_show_the_same_kind_of_loss(kind, before, after, confirms):
    assert LeakRate().script_confirms(before, after, measured(**KINDS[kind]), 0.05) == confirms


MODEL = """
import gc, os, time

def build(batch):
    kind, kept = os.environ["KIND"], []
    gc.set_threshold(10**6)  # so that no collection comes by itself

    def step():
        time.sleep(0.01)
        pages = [b"x" * 2**20]
        if kind == "leak":
            kept.append(pages)
        elif kind == "garbage":
            pages.append(pages)
        elif kind == "cache" and len(kept) < 30:
            kept.append(pages)

    return step
"""


def test_a_real_leak_is_told_from_garbage_and_its_end_is_foreseen(work):
    work.write("m.py", MODEL)
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 256MiB
        environments:
          e: {{{HERE}, env: {{KIND: [level, leak, garbage, cache]}}}}
        models:
          m: {{use: m.py, params: {{batch: 1}}, measure: [leak], duration: 1}}
        """,
    )
    results = work.sweep("--with-source")
    level, leak, garbage, cache = (cell["leak"] for cell in results["cells"])
    assert [level["verdict"], leak["verdict"]] == ["none", "leak"]
    assert garbage["verdict"] == "garbage"
    assert [len(cell["trials"]) for cell in results["cells"]] == [3, 4, 4, 4]
    for found in (leak, garbage):
        kind, place = (next(x for x in found["piles"] if x["by"] == by) for by in ("type", "place"))
        assert (kind["name"], place["name"]) == ("bytes", "m.py:9")
        for pile in (kind, place):
            assert pile["bytes"] / pile["steps"] == pytest.approx(MIB, rel=0.02)
    assert (cache["verdict"], round(cache["piled_bytes"] / MIB)) == ("none", 27)
    said = " ".join(work.output.split())
    assert "Each step keeps 1 bytes object (1 MiB)" in said
    assert "What stays is 27 bytes objects (27 MiB)" in said
    assert leak["bytes_per_step"] == pytest.approx(MIB, rel=0.05)
    assert leak["exhausted_at"] == pytest.approx(256, rel=0.05)
    assert list(results.verdicts("leak").values()) == ["regression"] * 3
    assert [script["confirmed"] for script in results["scripts"]] == [True] * 3
    assert "growth, MiB" in work.report()
    assert work.sweep("--with-source", "--fail-on-regression", code=1)["cells"] == results["cells"]


def test_a_leak_that_ends_the_process_is_still_a_leak(work):
    work.write("m.py", MODEL)
    environments = f"environments: {{e: {{{HERE}, env: {{KIND: leak}}}}}}"
    models = "models: {m: {use: m.py, measure: [max, leak], limit: 4, memory: 64MiB}}"
    work.write("m.yaml", f"device: cpu\n{environments}\n{models}")
    leak = work.sweep().cell("m@e")["leak"]
    assert (leak["verdict"], leak["size"]) == ("leak", 2)
    assert leak["ran_out_at"] == pytest.approx(64, abs=10)


def test_garbage_that_ends_the_process_is_no_leak_and_only_names_are_public(work):
    named = 'pages = [b"x" * 2**20, type("my password", (bytearray,), {"__slots__": ()})()]'
    many = "pages += [type(pages[1])() for _ in range(2000)]"
    work.write("m.py", MODEL.replace('pages = [b"x" * 2**20]', f"{named}; {many}"))
    environments = f"environments: {{e: {{{HERE}, env: {{KIND: garbage}}}}}}"
    models = "models: {m: {use: m.py, measure: [leak], params: {batch: 1}, memory: 64MiB}}"
    work.write("m.yaml", f"device: cpu\n{environments}\n{models}")
    results = work.sweep()
    leak = results.cell("m@e")["leak"]
    assert (leak["verdict"], leak["is_rising"]) == ("garbage", True)
    assert leak["ran_out_at"] == pytest.approx(56, abs=10)
    assert ("", 2001) in [(pile["name"], pile["count"]) for pile in leak["piles"]]
    assert "password" not in str(results) + work.report()
    assert str(work.folder) not in str(results)
