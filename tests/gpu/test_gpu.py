"""`nox -s gpu_check`: the GPU path on a real card, for each framework that can be had.

A framework that the Python named in MAXBATCH_PYTHON has installed is used as it is. The others are
installed, unless MAXBATCH_OFFLINE is set. MAXBATCH_DEVICE=cpu rehearses the same checks on a CPU.
"""

import json
import os
import sys
from pathlib import Path

import pytest

import planted
from maxbatch.device.choose import choose_device
from maxbatch.environments.install import take_inventory
from maxbatch.environments.tensorflow import installed
from support import MIB

DEVICE = os.environ.get("MAXBATCH_DEVICE", "gpu")
PYTHON = os.environ.get("MAXBATCH_PYTHON", sys.executable)
BUDGET = 2048 if DEVICE == "gpu" else 512  # MiB

pytestmark = pytest.mark.skipif(
    DEVICE == "gpu" and not choose_device("auto").card, reason="needs a GPU"
)

SAMPLE = 60 if DEVICE == "gpu" else 90  # MiB, which leave some of the budget over

# One tensor, made without Keras.
ARITHMETIC = f"""
import importlib, os

backend = os.environ["KERAS_BACKEND"]
numbers = importlib.import_module("jax.numpy" if backend == "jax" else backend)
place = {{"device": "{"cuda" if DEVICE == "gpu" else "cpu"}"}} if backend == "torch" else {{}}

def build(batch):
    return lambda: numbers.ones((batch, {SAMPLE}, 2**18), **place)
"""
MODELS = """
  pixelshuffler: {params: {size: 64, width: 16}}
  fpn: {limit: 1, params: {backbone: vgg16, size: 32, width: 16}}
  deeplab_aspp: {limit: 1, params: {size: 24, width: 2, bn: inference}}
  attention_conv: {limit: 1, params: {size: 8}}
  conv_classifier: {limit: 1, params: {size: 48, width: 2}}
"""


@pytest.fixture(params=["tensorflow", "jax", "torch"])
def environment(request):
    backend, packages = request.param, take_inventory(Path(PYTHON)).packages
    if installed(packages) if backend == "tensorflow" else backend in packages:
        return {"interpreter": PYTHON, "backend": backend}
    if os.environ.get("MAXBATCH_OFFLINE"):
        pytest.skip(f"{backend} is not installed")
    if backend == "tensorflow":
        return {"tensorflow": "2.22.1"}
    return {"keras": "3.15.0", "backend": backend}


def sweep(work, environment, models, top="", code=0):
    head = f"device: {DEVICE}\nmemory: {BUDGET}MiB\npass_env: [PYTHONPATH]\n{top}\n"
    work.write("m.yaml", f"{head}environments: {{e: {json.dumps(environment)}}}\nmodels: {models}")
    results = work.sweep(code=code)
    print(results["machine"]["gpu"], results["environments"]["e"]["facts"])
    for cell in results["cells"]:
        print(cell["id"], cell["max"], cell["first_oom"], cell["settings"], len(cell["libraries"]))
    return results


def test_the_budget_holds_and_arithmetic_gives_the_answer(tf_work, environment):
    tf_work.write("m.py", ARITHMETIC)
    results = sweep(tf_work, environment, "{m: {use: m.py}}", "resolution: 1")
    cell = results.cell("m@e")
    assert [check["result"] for check in results["environments"]["e"]["proofs"]] == ["holds"]
    assert (cell["status"], cell["device"]) == ("measured", DEVICE)
    assert (cell["max"], cell["first_oom"]) == (BUDGET // SAMPLE, BUDGET // SAMPLE + 1)
    trial = next(trial for trial in cell["trials"] if trial["size"] == cell["max"])
    assert trial["peak_bytes"] >= 0.99 * cell["max"] * SAMPLE * MIB


def test_a_profile_finds_a_planted_tensor(tf_work, environment):
    models = {"tensorflow": planted.KERAS, "jax": planted.JAX, "torch": planted.TORCH}
    model, keys = models[environment.get("backend", "tensorflow")], json.dumps(environment)[1:-1]
    top = f"device: {DEVICE}\nmemory: {BUDGET}MiB\npass_env: [PYTHONPATH]"
    planted.check_planted(tf_work, keys, model, top=top)


def test_the_reference_models_are_swept(tf_work, environment):
    cells = sweep(tf_work, environment, MODELS, "resolution: 50%")["cells"]
    assert [cell["status"] for cell in cells] == ["measured", *["at_limit"] * 4]
    if DEVICE == "gpu":
        assert any("libcudnn" in path for path in cells[0]["libraries"])


@pytest.mark.skipif(DEVICE == "cpu", reason="the allocator is a GPU's")
def test_an_allocator_that_ignores_the_cap_fails_the_budget_check(tf_work, environment):
    if environment.get("backend", "tensorflow") != "tensorflow":
        pytest.skip("only TensorFlow's is known to ignore it")
    tf_work.write("m.py", ARITHMETIC)
    environment |= {"allocator": "cuda_malloc_async"}
    cell = sweep(tf_work, environment, "{m: {use: m.py}}", code=3).cell("m@e")
    assert "does not keep to the allocator meter" in cell["reason"]
