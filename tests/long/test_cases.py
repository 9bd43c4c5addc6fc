"""`nox -s cases`: the upstream cases at CPU scale, and how far leak and time verdicts hold."""

import os
from collections import Counter
from pathlib import Path

import pytest

from maxbatch import paths
from maxbatch.metrics.leak import LeakRate
from maxbatch.results.format import Cell
from support import MIB, Workspace
from test_own_project import test_a_project_of_several_files_under_two_requirements_files  # noqa: F401
from test_programs import test_a_c_program_is_measured  # noqa: F401


@pytest.fixture
def case(tmp_path):
    """Sweeps a shipped case, or else the matrix and model given, into a folder of that name."""
    work = Workspace(Path(os.environ.get("MAXBATCH_CASES", tmp_path)).absolute(), dict(os.environ))
    work.folder.mkdir(parents=True, exist_ok=True)

    def sweep(name, matrix=None, model=None):
        if model:
            work.write(f"{name}.py", model.replace("MODELS", repr(str(paths.MODELS))))
        file = work.write(f"{name}.yaml", matrix) if matrix else f"cases/{name}"
        print(work.run("sweep", file, "--out", name))
        return work.results(name)

    return sweep


def statuses(results):
    return {cell["status"] for cell in results["cells"]}


def test_the_real_library_regressed(case):
    assert list(case("fpn-library").verdicts().values()) == ["regression"]


def test_our_decoders_differ_the_same_way_and_every_backbone_is_measured(case):
    results = case("fpn")
    assert results.verdicts() == {"decoders[decoder=new]@tf2.15": "regression"}
    assert statuses(results) == {"measured"}
    assert len({cell["params"]["backbone"] for cell in results["cells"]}) == 7


def test_pixelshuffler_is_measured_from_1_11_on(case):
    cells = case("pixelshuffler")["cells"]
    assert [(cell["status"], cell["meter"]) for cell in cells] == [("measured", "process")] * 3


def test_deeplab_is_compared_in_both_modes(case):
    results = case("deeplab")
    assert statuses(results) == {"measured"}
    modes = [
        c
        for c in results["comparisons"]
        if "bn=training" in c["before"]["cell"] and "bn=inference" in c["after"]["cell"]
    ]
    assert len(modes) == 2
    assert "not_comparable" not in {c["verdict"] for c in modes}


def test_attention_names_its_tensor_and_grows_with_the_fourth_power(case):
    reported, side = case("attention")["cells"]
    assert reported["status"] == "nothing_fits"
    trial = next(trial for trial in reported["trials"] if trial["size"] == 2)
    assert trial["refused"]["bytes"] == 64 * 2**30
    assert trial["resident_bytes"] < 1024 * MIB
    assert side["status"] == "measured"
    assert side["exponent"] == pytest.approx(4, abs=0.5)


def test_the_known_leaks_are_found_where_they_are(case):
    found = {cell["id"]: cell["leak"]["verdict"] for cell in case("leaks")["cells"]}
    assert found["eager_zeros@tf2.12-py3.11"] == "leak"
    assert found["eager_zeros@tf2.12-py3.10"] == "none"
    assert found["predict@tf2.12-py3.10"] == found["predict@tf2.12-py3.11"] == "leak"
    assert found["eager_zeros@tf2.22"] == "none"
    assert found["predict@tf2.22"] in ("none", "garbage")


def test_py_function_leaks_in_native_code(case):
    cell = case("py-function").cell("mapped_py_function@tf2.13")
    assert cell["leak"]["verdict"] == "leak"
    sentence = LeakRate().sentence(Cell.model_validate(cell))
    assert "gen_math_ops.py" in sentence
    assert "points to native code" in sentence


def test_keras_on_pytorch_leaves_tensors_to_the_collector(case):
    results = case("torch-garbage")
    before, after = (cell["leak"] for cell in results["cells"])
    assert (before["verdict"], after["verdict"]) == ("none", "garbage")
    assert next(x["name"] for x in after["piles"] if x["by"] == "type") == "torch.Tensor"
    assert list(results.verdicts("leak").values()) == ["regression"]
    assert [script["confirmed"] for script in results["scripts"]] == [True]


def test_the_control_is_no_leak_eleven_times_in_eleven(case):
    matrix = """
        device: cpu
        environments:
          tf2.12: {tensorflow: 2.12.0, env: {REPEAT: [1, 2, 3, 4, 5]}}
          tf2.15: {tensorflow: 2.15.1}
          tf2.22: {tensorflow: 2.22.1, env: {REPEAT: [1, 2, 3, 4, 5]}}
        models:
          small_dense: {params: {batch: 64, call: train_on_batch}, measure: [leak]}
    """
    assert [cell["leak"]["verdict"] for cell in case("control", matrix)["cells"]] == ["none"] * 11


def test_the_step_of_exhaustion_is_predicted_within_a_fifth(case):
    model = """
        import sys
        sys.path.append(MODELS)
        import conv_classifier
        import tensorflow as tf

        def build(batch):
            step, kept = conv_classifier.build(batch, size=64, width=8), []
            return lambda: (step(), kept.append(tf.ones([256, 256])))
    """
    matrix = """
        device: cpu
        memory: 256MiB
        environments: {tf2.15: {tensorflow: 2.15.1}}
        models:
          short: {use: planted.py, params: {batch: 16}, measure: [leak], duration: 8}
          to_the_end: {use: planted.py, params: {batch: 16}, measure: [leak], duration: 300}
    """
    short, to_the_end = (cell["leak"] for cell in case("planted", matrix, model)["cells"])
    assert (short["verdict"], short["ran_out_at"]) == ("leak", None)
    assert short["exhausted_at"] == pytest.approx(to_the_end["ran_out_at"], rel=0.2)


def test_the_classifiers_styles_are_compared(case):
    results = case("classifier")
    assert statuses(results) == {"measured"}
    assert "leak" not in {cell["leak"]["verdict"] for cell in results["cells"]}
    assert {c["metric"] for c in results["comparisons"]} == {"leak", "time"}


def test_step_time_finds_a_slowdown_and_no_false_one(case):
    model = """
        import os, sys, time
        sys.path.append(MODELS)
        import conv_classifier

        def build(batch):
            step = conv_classifier.build(batch, size=64, width=8)
            slower = float(os.getenv("SLOWER", 0))

            def slowed():
                start = time.perf_counter()
                step()
                until = start + (time.perf_counter() - start) * (1 + slower)
                while time.perf_counter() < until:
                    pass

            return slowed
    """
    matrix = """
        device: cpu
        environments:
          first: {tensorflow: 1.14.0}
          slower: {tensorflow: 1.14.0, env: {SLOWER: 0.3}}
          same: {tensorflow: 1.14.0, env: {REPEAT: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}
        models:
          step: {use: timing.py, params: {batch: 16}, measure: [time]}
    """
    verdicts = case("timing", matrix, model).verdicts("time")
    assert verdicts.pop("step@slower") == "regression"
    counts = Counter(verdicts.values())
    assert counts["unchanged"] >= 9
    assert counts["unchanged"] + counts["inconclusive"] == 10
