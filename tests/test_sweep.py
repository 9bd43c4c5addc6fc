"""Whole sweeps of real processes under the process meter."""

import pytest

from support import HERE, MIB, PAGES, has_ended

PAIR = f"""
device: cpu
memory: 64MiB
environments:
  old: {{{HERE}}}
  new: {{{HERE}, env: {{MIB_PER_SAMPLE: 7}}}}
  same: {{{HERE}, env: {{UNUSED: 1}}}}
models:
  m: {{use: ./m.py}}
"""


def one_cell(work, model, settings="", top=""):
    work.write("m.py", model)
    work.write(
        "m.yaml",
        f"device: cpu\n{top}\nenvironments:\n  e: {{{HERE}}}\n"
        f"models:\n  m: {{use: m.py, {settings}}}",
    )


def test_four_mib_a_sample_under_256(work):
    one_cell(work, PAGES, "memory: 256MiB")
    cell = work.sweep().cell("m@e")
    assert (cell["status"], cell["meter"], cell["budget_bytes"]) == (
        "measured",
        "process",
        256 * MIB,
    )
    assert 56 <= cell["max"] <= 64
    outcomes = {trial["size"]: trial["outcome"] for trial in cell["trials"]}
    assert (outcomes[cell["max"]], outcomes[cell["first_oom"]]) == ("fit", "oom")


def test_a_regression_has_a_witness_and_fails_the_gate(work):
    work.write("m.py", PAGES)
    work.write("m.yaml", PAIR)
    results = work.sweep()
    assert results.verdicts() == {"m@new": "regression", "m@same": "unchanged"}
    old, new, found = results.cell("m@old"), results.cell("m@new"), results["comparisons"][0]
    assert found["change"] == pytest.approx(new["max"] / old["max"] - 1)
    assert new["first_oom"] <= found["witness"] <= old["max"]
    for cell, outcome in ((old, "fit"), (new, "oom")):
        witnesses = [(t["size"], t["outcome"]) for t in cell["trials"] if t["purpose"] == "witness"]
        assert witnesses == [(found["witness"], outcome)] * 3
    assert f"fell from {old['max']} in old to {new['max']} in new" in work.output
    assert "\x1b" not in work.output
    work.sweep("--fail-on-regression", code=1)
    work.run("report", "out", "--fail-on-regression", code=1)


@pytest.mark.parametrize(
    ("misstep", "outcome"),
    [
        ("raise RuntimeError('out of memory, or so I say')", "error"),
        ("ctypes.string_at(0)", "crash"),
        ("os.kill(os.getpid(), 9)", "crash"),
        ("time.sleep(600)", "timeout"),
        ("sys.exit(0)", "error"),
        ("print('MemoryError'); os._exit(0)", "error"),
    ],
)
def test_other_failures_are_limits_and_never_ooms(work, misstep, outcome):
    model = f"""
        import ctypes, os, sys, time

        def build(batch):
            def step():
                if batch >= 4:
                    {misstep}
            return step
    """
    one_cell(work, model, "timeout: 3, limit: 4")
    cell = work.sweep().cell("m@e")
    assert (cell["status"], cell["max"], cell["first_oom"]) == ("limited", 3, None)
    assert {trial["outcome"] for trial in cell["trials"]} == {"fit", outcome}
    assert cell["reason"].startswith("At batch 4")


def test_nothing_fits_and_at_limit_and_a_missed_requirement(work):
    one_cell(work, PAGES, "memory: 16MiB, limit: 2, require: 2", "pass_env: [MIB_PER_SAMPLE]")
    cell = work.sweep("--fail-on-regression").cell("m@e")
    assert (cell["status"], cell["max"], cell["first_oom"]) == ("at_limit", 2, None)
    cell = work.sweep("--fail-on-regression", MIB_PER_SAMPLE="20", code=1).cell("m@e")
    assert (cell["status"], cell["max"], cell["first_oom"]) == ("nothing_fits", 0, 1)


def test_a_gate_does_not_pass_on_lower_bounds(work):
    work.write("m.py", PAGES)
    work.write("m.yaml", PAIR.replace("./m.py", "./m.py, limit: 2"))
    assert set(work.sweep("--fail-on-regression", code=3).verdicts().values()) == {"inconclusive"}


def test_a_failed_cell_exits_3_shows_why_and_is_tried_again(work):
    one_cell(work, "open('data.bin')\n" + PAGES, "memory: 32MiB")
    assert work.sweep(code=3).cell("m@e")["status"] == "failed"
    assert "FileNotFoundError" in work.report()
    work.write("data.bin", "")
    assert work.sweep().cell("m@e")["status"] == "measured"


def test_a_timeout_ends_every_process_of_the_trial(work):
    model = """
        import subprocess, time

        def build(batch):
            for detached in (False, True):
                child = subprocess.Popen(["sleep", "600"], start_new_session=detached)
                print(child.pid, file=open("pids", "a"))
            return lambda: time.sleep(600)
    """
    one_cell(work, model, "timeout: 3, limit: 1")
    assert work.sweep(code=3).cell("m@e")["trials"][0]["outcome"] == "timeout"
    assert [has_ended(int(pid)) for pid in (work.folder / "pids").read_text().split()] == [True] * 2


def test_children_count_against_the_budget(work):
    model = """
        import subprocess, sys

        def build(batch):
            child = f"import time; x = b'x' * ({batch} * 40 * 2**20); time.sleep(0.4)"
            return lambda: subprocess.run([sys.executable, "-c", child], check=True)
    """
    one_cell(work, model, "memory: 110MiB, limit: 3")
    assert work.sweep().cell("m@e")["first_oom"] == 3


def test_trials_see_only_the_variables_that_are_recorded(work):
    model = """
        import os

        def build(batch):
            assert not {"TF_XLA_FLAGS", "LD_LIBRARY_PATH", "PYTHONPATH"} & set(os.environ)
            assert os.environ["DATASET"] == "cifar" and os.environ["CUDA_VISIBLE_DEVICES"] == ""
            assert os.environ["OMP_NUM_THREADS"] == "2"
            return list
    """
    one_cell(work, model, "limit: 1", "pass_env: [DATASET]\nthreads: 2")
    results = work.sweep(DATASET="cifar", TF_XLA_FLAGS="x", LD_LIBRARY_PATH="/x", PYTHONPATH="/x")
    assert results["environments"]["e"]["variables"] == {"DATASET": "<private>"}


def test_a_budget_beyond_free_memory_is_refused(work):
    one_cell(work, PAGES, "memory: 900TiB")
    assert "that is free" in work.run("sweep", "m.yaml", code=2)


def test_the_allocator_meter_needs_a_framework(work):
    one_cell(work, PAGES, top="meter: allocator")
    assert work.sweep(code=3).cell("m@e")["status"] == "unavailable"


def test_two_settings_of_another_parameter_are_compared(work):
    model = """
        def build(side, copies):
            return lambda: b"x" * (copies * side**2 * 1024)
    """
    one_cell(
        work,
        model,
        "memory: 64MiB, search: side, step: 4, params: {copies: [1, 4]}, compare: copies",
    )
    results = work.sweep()
    assert results.verdicts() == {"m[copies=4]@e": "regression"}
    cell = results.cell("m[copies=1]@e")
    assert cell["max"] in (248, 252, 256)
    assert 1.8 <= cell["exponent"] <= 2.2


# With a hash seed of 0, which the search uses, sizes up to LUCKY need no more than 20 does.
LUCKY = """
import os

def build(batch):
    lucky = os.environ["PYTHONHASHSEED"] == "0" and 20 < batch <= int(os.environ["LUCKY"])
    return lambda: b"x" * int((20 if lucky else batch) * float(os.environ["MIB"]) * 2**20)
"""


@pytest.mark.parametrize(
    ("mib", "lucky", "largest", "verdict"), [(4, 28, 24, "unchanged"), (4.8, 24, 20, "regression")]
)
def test_a_lucky_fit_neither_makes_nor_hides_a_verdict(work, mib, lucky, largest, verdict):
    work.write("m.py", LUCKY)
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 98MiB
        environments:
          a: {{{HERE}, env: {{MIB: 4, LUCKY: 0}}}}
          b: {{{HERE}, env: {{MIB: {mib}, LUCKY: {lucky}}}}}
        models: {{m: {{use: m.py}}}}
        """,
    )
    results = work.sweep()
    cell = results.cell("m@b")
    fits = [trial["size"] for trial in cell["trials"] if trial["outcome"] == "fit"]
    assert (max(fits), cell["max"], fits.count(largest)) == (lucky, largest, 3)
    assert results.verdicts() == {"m@b": verdict}
