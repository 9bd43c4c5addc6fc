"""Whole sweeps that are judged by need: with real processes, and then with real TensorFlow."""

import json
import re
from pathlib import Path

import pytest

import planted
from maxbatch.cli.summary import questions
from maxbatch.results.store import load
from support import HERE, MIB, PAGES, next_step


def pair(work, old, new, settings="", model=PAGES, memory=256):
    work.write("m.py", model)
    environments = {"old": old, "new": new}
    rows = [f"  {k}: {{{HERE}, env: {{MIB_PER_SAMPLE: {v}}}}}\n" for k, v in environments.items()]
    models = f"models: {{m: {{use: m.py, {settings}}}}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: {memory}MiB\nenvironments:\n{''.join(rows)}{models}"
    )


def test_the_same_batch_with_a_fifth_more_memory_is_a_regression_that_a_script_shows(work):
    pair(work, 66, 79.2)
    results = work.sweep("--fail-on-regression", "--with-source", code=1)
    (found,) = results["comparisons"]
    assert [cell["max"] for cell in results["cells"]] == [3, 3]
    assert (found["verdict"], found["change"], found["witness"]) == ("regression", 0, None)
    assert found["need_change"] == pytest.approx(0.2, abs=0.01)
    assert "The memory need of m rose by 20%" in work.output
    said = re.search(r"the part per sample, from about (\S+) MiB to (\S+) MiB", work.output)
    assert list(map(float, said.groups())) == pytest.approx([66, 79.2], rel=0.01)
    assert "fitted to the peaks of its profiles" in work.report()
    (script,) = results["scripts"]
    assert script["confirmed"]
    assert all(line.endswith("bytes at the peak") for line in script["printed"].values())


def test_one_sample_lost_to_rounding_is_none_but_misses_a_requirement(work):
    pair(work, 15.9, 16.06, "require: 16")
    results = work.sweep("--fail-on-regression", code=1)
    assert [cell["max"] for cell in results["cells"]] == [16, 15]
    assert results.verdicts() == {"m@new": "unchanged"}
    assert "misses the required 16" in work.output


def test_where_weights_fill_the_budget_a_small_change_in_need_is_a_large_one(work):
    model = """
        import os

        def build(batch):
            weights = b"w" * (int(os.environ["MIB_PER_SAMPLE"]) << 20)
            return lambda: (weights, b"x" * (batch << 21))
    """
    pair(work, 100, 104, model=model, memory=128)
    (found,) = work.sweep()["comparisons"]
    assert found["verdict"] == "regression"
    assert found["need_change"] == pytest.approx(0.033, abs=0.01)


def test_a_loss_that_the_need_does_not_show_is_still_a_regression(work):
    cliff = PAGES.replace(
        "int(batch *", "int((batch > float(os.environ['MIB_PER_SAMPLE']) or 0.01) * batch *"
    )
    cliff = cliff.replace('float(os.environ.get("MIB_PER_SAMPLE", 4))', "100")
    pair(work, 999, 56, model=cliff, memory=64)
    results = work.sweep()
    (found,) = results["comparisons"]
    assert (found["verdict"], results.cell("m@new")["max"]) == ("regression", 56)
    assert abs(found["need_change"]) < 0.02
    assert found["witness"]
    assert "The need did not grow" in work.output


def test_a_need_alone_searches_for_no_edge_and_gates_against_a_search(work):
    pair(work, 4, 4)
    work.run("sweep", "m.yaml", "--out", "main")
    pair(work, 4, 5, "measure: [need]")
    results = work.sweep("--against", "main", "--fail-on-regression", code=1)
    cell = results.cell("m@new")
    assert (cell["status"], cell["max"], results["gaps"]) == ("measured", None, [])
    assert {(t["purpose"], t["outcome"]) for t in cell["trials"]} == {("profile", "fit")}
    assert cell["need"]["bytes_per_sample"] == pytest.approx(5 * MIB, rel=0.01)
    against = [c["verdict"] for c in results["comparisons"] if c["before"]["run"] != results["id"]]
    assert against == ["unchanged", "regression"]
    asked = [question.metric for _, question in questions(load(work.folder / "out"), Path("out"))]
    assert asked == ["need", "need"]
    assert next_step(work.output) == ["investigate", "out"]


def test_a_command_has_a_need_from_its_peaks(work):
    command = ["python", "-c", "import time; x = b'x' * ({batch} << 22); time.sleep(0.1)"]
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 128MiB\nenvironments: {{e: {{{HERE}}}}}\n"
        f"models: {{m: {{command: {json.dumps(command)}, measure: need}}}}",
    )
    need = work.sweep().cell("m@e")["need"]
    assert (need["source"], need["bytes_per_sample"]) == ("peaks", pytest.approx(4 * MIB, rel=0.03))


LATE = """
import os

def build(batch, every=4, steps=10**9):
    numbers = iter(range(1, steps + 1))
    late = int(os.environ["MIB_PER_SAMPLE"])
    return lambda: b"x" * (batch * (1 if next(numbers) % every else late) << 20)
"""


@pytest.mark.parametrize(
    ("settings", "steps", "largest"),
    [
        ("", 4, 6),
        ("params: {every: 9}", 9, 6),
        ("params: {every: 130}, steps: 130", 130, 6),
        ("steps: 2, limit: 12", 2, 12),
    ],
)
def test_a_peak_that_comes_late_is_met(work, settings, steps, largest):
    pair(work, 1, 3, settings, LATE, memory=20)
    cell = work.sweep("--env", "new").cell("m@new")
    assert (cell["steps"], cell["max"]) == (steps, largest)


def test_a_late_peak_that_does_not_fit_at_all_is_met(work):
    pair(work, 1, 99, model=LATE, memory=32)
    assert work.sweep().cell("m@new")["status"] == "nothing_fits"


def test_a_model_with_data_for_three_steps_only_is_measured(work):
    pair(work, 1, 1, "params: {steps: 3}", LATE, memory=32)
    results = work.sweep("--fail-on-regression")
    assert {cell["max"] for cell in results["cells"]} <= {31, 32}


@pytest.mark.parametrize("size", ["8", "min(batch, 100) / 10"])
def test_a_model_that_does_not_follow_its_size_has_no_largest_one(work, size):
    model = f"def build(batch):\n    return lambda: b'x' * int({size} * 2**20)"
    pair(work, 1, 1, "require: 512", model, memory=64)
    cell = work.sweep("--fail-on-regression", "--env", "old", code=3).cell("m@old")
    assert (cell["status"], cell["max"]) == ("failed", None)
    assert "does not follow batch" in cell["reason"]


@pytest.mark.slow
def test_a_tensor_planted_in_a_layer_is_found_and_drawn(tf_work):
    results = planted.check_planted(tf_work, "tensorflow: 2.22.1", planted.KERAS)
    assert "shaded: wide" in tf_work.report()
    assert (
        "| planted | MatMul | more activations |" in (tf_work.folder / "out/issue.md").read_text()
    )
    assert all(entry.result.recorded.blocks for entry in tf_work.journal())
    assert "blocks" not in json.dumps(results)


# The second tensor fits only once the first is freed, which another thread does a second later.
HANDED_OVER = """
import threading, time
import tensorflow as tf

def build(batch, aside):
    def step():
        held = [tf.ones([batch, 2**20])]
        if aside:
            threading.Thread(target=lambda: (time.sleep(0.2), held.clear())).start()
        tf.ones([batch, 2**20])
        while aside and held:
            time.sleep(0.01)

    return step
"""


@pytest.mark.parametrize("version", [pytest.param("2.15.1", marks=pytest.mark.slow), "2.22.1"])
def test_the_pool_sleeps_only_where_that_could_change_the_answer(tf_work, version):
    tf_work.write("m.py", HANDED_OVER)
    models = """
      alone: {use: m.py, params: {aside: 0}}
      aside: {use: m.py, params: {aside: 1}, limit: 12}
    """
    environments = f"{{e: {{tensorflow: {version}}}}}"
    tf_work.write(
        "m.yaml", f"device: cpu\nmemory: 64MiB\nenvironments: {environments}\nmodels: {models}"
    )
    alone, aside = tf_work.sweep()["cells"]
    assert (alone["is_serial"], alone["max"], aside["is_serial"], aside["max"]) == (
        True,
        7,
        False,
        12,
    )
    searched = [(t["size"], t["outcome"]) for t in alone["trials"] if t["purpose"] == "search"]
    assert searched == [(8, "oom")]  # 7 was a profile
    failed = next(
        e for e in tf_work.journal() if e.size == 8 and e.result.trial.purpose == "search"
    )
    assert failed.result.trial.autopsy.map
    # The pool says this only of a request that it did not wait for.
    assert (
        "with freed_by_count=0"
        in (tf_work.folder / "out/.private/logs" / failed.log_file).read_text()
    )


@pytest.mark.slow
def test_a_model_that_the_recorder_cannot_follow_goes_by_its_peaks(tf_work):
    model = """
        import tensorflow as tf

        def build(batch):
            tf.profiler.experimental.start("/dev/null/logs")  # only one profiler can run
            return lambda: tf.ones([batch, 2**20])
    """
    tf_work.write("m.py", model)
    environments, models = "{e: {tensorflow: 2.22.1}}", "{m: {use: m.py, measure: need}}"
    tf_work.write("m.yaml", f"device: cpu\nenvironments: {environments}\nmodels: {models}")
    need = tf_work.sweep().cell("m@e")["need"]
    assert (need["source"], need["bytes_per_sample"]) == ("peaks", pytest.approx(4 * MIB, rel=0.01))


CHUNKED = """
import os
import tensorflow as tf

def build(batch, chunk):
    kept, width = tf.ones([batch, 2**15]), int(os.environ["WIDTH"])
    return lambda: (kept, tf.ones([min(batch, chunk), width, 2**13]))
"""


@pytest.mark.slow
def test_a_model_that_works_in_chunks_is_not_judged_by_its_small_sizes(tf_work):
    """A wider chunk takes 16% more at those, and 2% of the edge."""
    tf_work.write("m.py", CHUNKED)
    environments = "{e: {tensorflow: 2.22.1, env: {WIDTH: [48, 56]}}}"
    models = "{m: {use: m.py, measure: need, params: {chunk: 16}}}"
    top = "device: cpu\nmemory: 256MiB"
    tf_work.write("m.yaml", f"{top}\nenvironments: {environments}\nmodels: {models}")
    results = tf_work.sweep("--fail-on-regression")
    needs = [(c["need"]["fixed_bytes"], c["need"]["bytes_per_sample"]) for c in results["cells"]]
    assert needs == [(pytest.approx(mib * MIB, rel=0.01), MIB / 8) for mib in (24, 28)]


def test_a_leak_in_the_baseline_alone_does_not_hide_a_loss(work):
    work.write(
        "m.py",
        """
        import os
        LEAKS, kept = os.environ["LEAKS"] == "1", []
        def build(batch):
            if LEAKS:
                return lambda: kept.append(b"x" * (batch << 19))
            return lambda: b"x" * (batch * 3 << 20)
        """,
    )
    environments = f"environments: {{e: {{{HERE}, env: {{LEAKS: [1, 0]}}}}}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: 62MiB\n{environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    results = work.sweep("--fail-on-regression", code=1)
    assert [(cell["max"], cell["steps"]) for cell in results["cells"]] == [(41, 3), (20, 3)]
    assert "in the baseline, and only there: it leaks" in work.output
