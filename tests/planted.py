"""Models in which the layer `planted` keeps one more tensor for its gradient when PLANT is 1."""

import pytest

WIDTH = 2**16
BYTES_A_SAMPLE = 4 * WIDTH

KERAS = f"""
import os
import numpy as np

if os.environ["KERAS_BACKEND"] == "tensorflow":
    import tensorflow as ops
    from tensorflow import keras
else:
    import keras
    ops = keras.ops

class Wide(keras.layers.Dense):
    def build(self, shape):
        super().build(shape)
        self.spread = self.add_weight(shape=(4, {WIDTH}), trainable=False)
        self.gather = self.add_weight(shape=({WIDTH}, 1))

    def call(self, x):
        if os.environ["PLANT"] == "0":
            return super().call(x) + self.gather[0]
        extra = ops.matmul(ops.stop_gradient(x[:, :4]), self.spread)
        return super().call(x) + ops.matmul(extra, self.gather)

def build(batch, how="graph"):
    dense = keras.layers.Dense
    layers = [dense(64, "tanh"), Wide(64, name="planted"), dense({WIDTH} // 2, "tanh"), dense(1)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("sgd", "mse", run_eagerly=how == "eager", jit_compile=how == "xla")
    x, y = np.ones((batch, 8), "float32"), np.ones((batch, 1), "float32")
    return lambda: model.train_on_batch(x, y)
"""

TORCH = f"""
import os
import torch

class Wide(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 64)
        self.register_buffer("spread", torch.ones(4, {WIDTH}))
        self.gather = torch.nn.Parameter(torch.zeros({WIDTH}, 1))

    def forward(self, x):
        if os.environ["PLANT"] == "0":
            return super().forward(x) + self.gather[0]
        return super().forward(x) + x[:, :4].detach() @ self.spread @ self.gather

def build(batch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(torch.nn.Linear(8, 64))
    model.add_module("planted", Wide())
    model.add_module("head", torch.nn.Linear(64, {WIDTH} // 2))
    model.add_module("last", torch.nn.Tanh())
    optimizer = torch.optim.Adam(model.to(device).parameters())
    x = torch.ones(batch, 8, device=device)

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return step
"""

JAX = f"""
import os
import jax
import jax.numpy as jnp

def loss(weights, spread, x):
    x = jnp.tanh(x @ weights["first"])
    with jax.named_scope("planted"):
        if os.environ["PLANT"] == "1":
            x = x + jax.lax.stop_gradient(x[:, :4]) @ spread @ weights["gather"]
    with jax.named_scope("head"):
        return (jnp.tanh(x @ weights["wide"]) @ weights["last"]).sum()

def build(batch):
    half = {WIDTH} // 2
    shapes = dict(first=(8, 64), gather=({WIDTH}, 1), wide=(64, half), last=(half, 2))
    weights = {{name: jnp.ones(shape) for name, shape in shapes.items()}}
    spread, x, gradients = jnp.ones((4, {WIDTH})), jnp.ones((batch, 8)), jax.jit(jax.grad(loss))
    return lambda: gradients(weights, spread, x)
"""


def check_planted(work, environment, model, settings="", top="device: cpu\nmemory: 256MiB"):
    """Sweeps the model without and with its tensor, and gives the run."""
    work.write("m.py", model)
    environments = "{e: {%s, env: {PLANT: [0, 1]}}}" % environment  # noqa: UP031
    models = "{m: {use: m.py, measure: [need], %s}}" % settings  # noqa: UP031
    work.write("m.yaml", f"{top}\nenvironments: {environments}\nmodels: {models}")
    results = work.sweep("--fail-on-regression", code=1)
    (found,) = results["comparisons"]
    first = found["growth"][0]
    taken = (first["after_bytes"] - first["before_bytes"]) / found["need_size"]
    print(first, taken / BYTES_A_SAMPLE, found["explained"])
    assert (first["name"], first["how"], first["role"]) == ("planted", "new", "activations")
    assert taken == pytest.approx(BYTES_A_SAMPLE, rel=0.05)
    assert "the layer planted keeps" in work.output
    return results
