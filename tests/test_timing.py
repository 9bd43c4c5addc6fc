import itertools
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.metrics.step_time import judge_rounds
from support import HERE

MODEL = """
import os, time

def build(batch):
    pages, delay = b"x" * (batch * 6 * 2**20), os.environ["DELAY"]
    log = open("log", "a", buffering=1) if "MALLOC_MMAP_THRESHOLD_" not in os.environ else None

    def step():
        print("begin", delay, os.getpid(), file=log)
        time.sleep(float(delay))
        print("end", delay, os.getpid(), file=log)
        return pages

    return step
"""


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([0.3, 0.28, 0.33, 0.31, 0.25, 0.3], "regression"),
        ([-0.2] * 6, "improvement"),
        ([0.01, -0.02, 0.4, 0, 0.02, -0.01], "unchanged"),
        ([0.3, 0.3, -0.1, 0.3, 0.3, 0.3], "inconclusive"),
        ([0.3] * 11 + [-0.1], "regression"),
        ([0.3, -0.3] * 9, "inconclusive"),
        ([0.3] * 4, "inconclusive"),
    ],
)
def test_verdicts(changes, verdict):
    assert judge_rounds(changes, 0.05).verdict == verdict


@given(st.lists(st.floats(0, 0.9), min_size=3, max_size=9))
def test_drift_that_favours_each_side_in_turn_makes_no_verdict(drifts):
    changes = [sign * drift for drift in drifts for sign in (1, -1)]
    assert judge_rounds(changes, 0.05).verdict in ("unchanged", "inconclusive")


@pytest.mark.slow
def test_a_slower_step_is_a_regression_that_pytest_benchmark_can_read(work):
    work.write("m.py", MODEL)
    environments = f"environments: {{e: {{{HERE}, env: {{DELAY: [0.05, 0.065]}}}}}}"
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 64MiB\n{environments}\n"
        "models: {m: {use: m.py, measure: [time]}}",
    )
    results = work.sweep("--with-source")
    (found,) = results["comparisons"]
    assert (found["metric"], found["verdict"]) == ("time", "regression")
    assert found["change"] == pytest.approx(0.3, abs=0.06)
    assert [script["confirmed"] for script in results["scripts"]] == [True]
    assert [cell["time"]["size"] for cell in results["cells"]] == [5, 5]
    log = [line.split() for line in (work.folder / "log").read_text().splitlines()]
    assert [word for word, _, _ in log] == ["begin", "end"] * (len(log) // 2)  # never two at once
    assert len({pid for _, _, pid in log}) >= 10
    assert len(list(itertools.groupby(delay for _, delay, _ in log))) > 100
    assert "samples a second" in work.report()
    table = work.run(
        "compare", "out/benchmark.json", program=[sys.executable, "-m", "pytest_benchmark"]
    )
    assert "m@e[DELAY=0.065]" in table
    assert work.sweep("--with-source") == results


def test_a_size_that_does_not_fit_is_not_timed(work):
    work.write("m.py", MODEL)
    environments = f"environments: {{e: {{{HERE}, env: {{DELAY: [0.05, 0.06]}}}}}}"
    models = "models: {m: {use: m.py, measure: [time], params: {batch: 20}, memory: 64MiB}}"
    work.write("m.yaml", f"device: cpu\n{environments}\n{models}")
    assert list(work.sweep(code=3).verdicts("time").values()) == ["not_comparable"]
