"""`nox -s remedies`: the catalogue's entries on their real frameworks."""

import re
import shlex
import subprocess

import pytest

from maxbatch.remedy.catalogue import CATALOGUE
from maxbatch.remedy.options import options_of
from support import python_of

FROZEN = """
import numpy as np
import tensorflow as tf
import keras
from keras.layers import Dense

def build(batch):
    x = inputs = keras.Input((2**13,))
    for _ in range(12):
        x = keras.layers.Activation("tanh")(x)
    encoder, values = keras.Model(inputs, Dense(2)(x)), np.ones((batch, 2**13), "float32")
    return lambda: encoder(values)
"""
AS_SCRIPT = (
    FROZEN.replace("def build(batch):", "batch_size = 8\nif True:")
    .replace("    return lambda: encoder(values)", "for _ in range(1000):\n    encoder(values)")
    .replace("(batch, ", "(batch_size, ")
)
TORCH_BLOCKS = """
import torch

def build(batch):
    def block():
        wide = [torch.nn.Linear(8, 2**14), torch.nn.Tanh(), torch.nn.Linear(2**14, 8)]
        return torch.nn.Sequential(*wide)

    model, x = torch.nn.Sequential(*(block() for _ in range(6))), torch.ones(batch, 8)
    return lambda: model(x).sum().backward()
"""
CONVOLUTIONS = """
import numpy as np
from tensorflow import keras

def build(batch):
    layers = [keras.layers.Conv2D(32, 3, padding="same", activation="relu") for _ in range(12)]
    model, x = keras.Sequential(layers), np.ones((batch, 128, 128, 32), "float32")
    model.compile("sgd", "mse")
    return lambda: model.train_on_batch(x, x)
"""
GRADIENTS = """
import numpy as np, tensorflow as tf
from tensorflow import keras

class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        layers = keras.layers
        self.parts = [layers.Dense(64, "tanh"), layers.BatchNormalization(), layers.Dropout(0.5)]

    def call(self, x, training=False):
        for part in self.parts:
            x = part(x, training=training)
        return x

keras.utils.set_random_seed(1)
model = keras.Sequential([keras.Input((8,)), Block(), Block(), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=EAGER)
for _ in range(3):
    model.train_on_batch(np.random.rand(16, 8), np.random.rand(16, 1))
print(len(globals().get("blocks", ())), *(np.abs(each).sum() for each in model.get_weights()))
"""


def recover(work, *arguments):
    said = work.run("recover", *arguments, "--out", "out")
    print(said[said.rindex("\n[") :])
    return {remedy["name"]: remedy for remedy in work.results()["remedies"]}


def write_matrix(work, environment, model, memory="64MiB"):
    work.write("m.py", model)
    top = f"device: cpu\nmemory: {memory}\nenvironments: {{e: {{{environment}}}}}"
    work.write("m.yaml", f"{top}\nmodels: {{m: {{use: m.py, steps: 3}}}}")
    return "m.yaml", "--model", "m", "--env", "e"


@pytest.mark.parametrize("model", [FROZEN, AS_SCRIPT], ids=["build", "script"])
def test_the_printed_lines_give_the_same_batch_by_hand(tf_work, model):
    found = recover(tf_work, *write_matrix(tf_work, "tensorflow: 2.22.1", model), "--target", "400")
    for name in ("graph", "tf-keras"):
        assert found[name]["recovers"]
        shell, _, python = found[name]["how"].partition("# At the top of your program:\n")
        packages = shlex.split("".join(re.findall("pip install --no-deps (.*)", shell)))
        variables = dict(re.findall(r"export (\w+)=(\S+)", shell))
        entry = f"tensorflow: 2.22.1, packages: {packages}, env: {variables}"
        write_matrix(tf_work, entry, f"{python}\n{model}")
        tf_work.run("sweep", "m.yaml", "--out", name)
        assert tf_work.results(name).cell("m@e")["max"] == pytest.approx(found[name]["max"], 0.02)


def test_the_later_keras_is_found(tf_work):
    found = recover(tf_work, "cases/dense", "--model", "dense_3d", "--env", "broken")
    later = [
        each for name, each in found.items() if re.fullmatch(r"keras 3\.(1[5-9]|[2-9]\d)\..*", name)
    ]
    assert later
    assert all(each["change"] > 8 for each in later)


@pytest.mark.parametrize("eager", [False, True])
def test_recomputation_trains_to_the_same_weights(tf_work, eager):
    python = python_of(tf_work, "{e: {tensorflow: 2.22.1}}", "cpu")
    (entry,) = (each for each in CATALOGUE if each.name == "recomputation")
    (option,) = options_of(entry, "tensorflow")
    usual, recomputed = (
        subprocess.check_output([python, "-c", f"{top}\nEAGER = {eager}\n{GRADIENTS}"]).split()
        for top in ("", option.how(()))
    )
    assert (usual[0], recomputed[0]) == (b"0", b"2")
    assert list(map(float, recomputed[1:])) == pytest.approx(list(map(float, usual[1:])), 1e-5)


def test_pytorchs_remedies_are_combined(tf_work):
    question = write_matrix(tf_work, "torch: 2.13.0", TORCH_BLOCKS, "256MiB")
    found = recover(tf_work, *question, "--target", "60000")
    best, *others = found.values()
    assert {each["name"] for each in others} == {"autocast", "checkpointing"}
    assert set(best["name"].split(" + ")) == {"autocast", "checkpointing"}
    assert not best["recovers"]
    assert None not in [each["step_change"] for each in found.values()]


def test_the_workspace_limit_is_found_on_the_simulated_driver(gpu_work, machine):
    """Autotuning chooses the greedy engine for the first layer, and the last has no room for it."""
    machine.add_card(), machine.add_card()
    machine.set_workspace("8.9.4", 8)
    machine.set_workspace("8.9.7", 700, 8)
    ends = "{old: {tensorflow: 2.15.1, cudnn: 8.9.4}, new: {tensorflow: 2.15.1, cudnn: 8.9.7}}"
    gpu_work.write("m.py", CONVOLUTIONS)
    gpu_work.write("m.yaml", f"memory: 2GiB\nenvironments: {ends}\nmodels: {{m: {{use: m.py}}}}")
    found = recover(gpu_work, "m.yaml", "--model", "m", "--env", "new")
    assert "export TF_CUDNN_WORKSPACE_LIMIT_IN_MB=256" in found["workspace limit 256"]["how"]
    assert found["workspace limit 256"]["recovers"]
    results = gpu_work.results()
    assert results["recovery"]["target"] > 1.3 * results.cell("m@new")["max"]
