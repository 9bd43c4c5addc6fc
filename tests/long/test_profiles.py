"""`nox -s profiles`: what takes the memory is found, in every framework and at every scale."""

import json
import sys
import time

import pytest

import planted
from planted import check_planted
from support import MIB

TENSORFLOW = ["2.15.1", "2.22.1"]


@pytest.mark.parametrize("how", ["eager", "graph", "xla"])
@pytest.mark.parametrize("version", TENSORFLOW)
def test_a_planted_tensor_in_tensorflow(tf_work, version, how):
    top = f"device: cpu\nmemory: {'512MiB' if how == 'xla' else '256MiB'}"
    settings = f"params: {{how: {how}}}"
    results = check_planted(tf_work, f"tensorflow: {version}", planted.KERAS, settings, top)
    source = "peaks" if how == "xla" else "allocations"
    assert {cell["need"]["source"] for cell in results["cells"]} == {source}


@pytest.mark.parametrize("how", ["eager", "graph", "xla"])
@pytest.mark.parametrize("version", TENSORFLOW)
def test_a_planted_tensor_on_the_simulated_gpu(gpu_work, machine, version, how):
    machine.add_card()
    top, settings = "device: gpu\nmemory: 1GiB", f"params: {{how: {how}}}"
    results = check_planted(gpu_work, f"tensorflow: {version}", planted.KERAS, settings, top)
    assert {(c["device"], c["need"]["source"]) for c in results["cells"]} == {
        ("gpu", "allocations")
    }


@pytest.mark.parametrize("through_keras", [False, True])
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_planted_tensor_in_pytorch_and_jax(tf_work, backend, through_keras):
    model = planted.KERAS if through_keras else getattr(planted, backend.upper())
    settings = "params: {how: xla}" if through_keras and backend == "jax" else ""
    pins = ", packages: {torch: 2.9.1}" if backend == "torch" else ""
    check_planted(
        tf_work, f"backend: {backend}{pins}", model, settings, "device: cpu\nmemory: 512MiB"
    )


def first_growth(results, model):
    (found,) = (c for c in results["comparisons"] if c["after"]["cell"].startswith(model))
    first, size = found["growth"][0], found["need_size"]
    old, new = (results.cell(found[side]["cell"])["need"] for side in ("before", "after"))
    rise = sum(
        sign * (n["fixed_bytes"] + n["bytes_per_sample"] * size)
        for sign, n in ((1, new), (-1, old))
    )
    share = (first["after_bytes"] - first["before_bytes"]) / rise
    print(model, found["verdict"], found["need_change"], first, f"{share:.1%}")
    assert found["verdict"] == "regression"
    assert share >= 0.8
    return first


def test_the_default_sweeps_findings_are_explained(tf_work):
    tf_work.run("sweep", "cpu", "--out", "out")
    assert first_growth(tf_work.results(), "fpn")["name"] == "batch_normalization"
    held = first_growth(tf_work.results(), "direct_call")
    assert (held["name"], held["how"]) == ("the layers' outputs", "held_longer")


def test_keras_22823_is_the_matrix_product_in_the_gradient(tf_work):
    tf_work.run("sweep", "cases/dense", "--out", "out")
    first = first_growth(tf_work.results(), "dense_3d")
    assert (first["name"], first["role"]) == ("dense", "gradients")
    assert "MatMul" in first["op"]


DEEP = """
import numpy as np
from tensorflow import keras

def build(batch, depth, eager):
    x = inputs = keras.Input((16,))
    for _ in range(depth):
        x = keras.layers.Dense(16, "tanh")(x)
    model = keras.Model(inputs, x)
    model.compile("sgd", "mse", run_eagerly=bool(eager))
    values = np.ones((batch, 16), "float32")
    return lambda: model.train_on_batch(values, values)
"""
# Prints the peak memory of maxbatch's own process.
MEASURED = (
    "import sys; from maxbatch import cli; cli.run(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


@pytest.mark.parametrize("eager", [0, 1])
def test_ten_times_the_ops_take_ten_times_the_time_and_memory(tf_work, eager):
    """TensorFlow's own first step of a graph grows faster than that, with or without a profile."""
    tf_work.write("m.py", f"import sys; sys.setrecursionlimit(10**5)\n{DEEP}")
    found = {}
    for depth in (100, 1000):
        model = {"use": "m.py", "limit": 8, "params": {"depth": depth, "eager": eager}}
        matrix = {
            "device": "cpu",
            "memory": "16MiB" if depth == 100 else "160MiB",
            "models": {"m": model},
        }
        tf_work.write(
            "m.yaml", json.dumps(matrix | {"environments": {"e": {"tensorflow": "2.22.1"}}})
        )
        began, out = time.monotonic(), f"out{depth}"
        printed = tf_work.run(
            "sweep", "m.yaml", "--out", out, program=(sys.executable, "-c", MEASURED)
        )
        (cell,) = tf_work.results(out)["cells"]
        first = next(trial for trial in cell["trials"] if trial["size"] == 2)
        assert cell["need"]["source"] == "allocations"
        assert (first["records"], cell["trials"][-1]["records"]) == (True, False)
        found[depth] = {
            "seconds of the command": time.monotonic() - began,
            "seconds of a profile": first["seconds"],
            "seconds of a plain trial": cell["trials"][-1]["seconds"],
            "MiB of a profile's process": first["resident_bytes"] / MIB,
            "MiB of maxbatch's process": int(printed.split()[-1]) / 1024,
            "MiB of the journal": (tf_work.folder / out / ".private/journal.jsonl").stat().st_size
            / MIB,
        }
    for name, small in found[100].items():
        print(f"{name}: {small:.1f} -> {found[1000][name]:.1f}")
    del found[100]["seconds of a plain trial"]  # it is printed only to compare with
    assert all(found[1000][name] <= 12 * small for name, small in found[100].items())
