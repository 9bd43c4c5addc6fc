import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.metrics.leak import Growth, LeakRate, agree, growth
from maxbatch.results.format import Leak
from support import HERE, MIB, make_cell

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
          e: {{{HERE}, env: {{KIND: [level, leak, garbage]}}}}
        models:
          m: {{use: m.py, params: {{batch: 1}}, measure: [leak], duration: 1}}
        """,
    )
    results = work.sweep("--with-source")
    level, leak, garbage = (cell["leak"] for cell in results["cells"])
    assert [level["verdict"], leak["verdict"]] == ["none", "leak"]
    assert garbage["verdict"] != "leak"
    assert leak["bytes_per_step"] == pytest.approx(MIB, rel=0.05)
    assert leak["exhausted_at"] == pytest.approx(256, rel=0.05)
    assert results.verdicts("leak")["m@e[KIND=leak]"] == "regression"
    assert [script["confirmed"] for script in results["scripts"]] == [True]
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
