"""`nox -s scripts`: each kind of loop on its real framework, and real dependency files."""

import pytest

from test_own_scripts import FIT, contents, sweep
from test_scripts import run_elsewhere

TF_1 = "tensorflow: 1.14.0, keras: 2.2.4"
TF_2, KERAS_3 = "tensorflow: 2.15.1", "tensorflow: 2.22.1"
TORCH, JAX = "torch: 2.13.0", "jax: 0.10.2"

# In each of these a sample takes 8 MiB in training and 24 in validation, and there are 3 samples.
TAPE = """
import numpy as np, tensorflow as tf
BATCH = 2
data = tf.data.Dataset.from_tensor_slices(np.zeros((3, 1), "float32")).batch(BATCH)
weight, optimizer = tf.Variable(1.0), tf.keras.optimizers.SGD()
def wide(x, times):
    return tf.reduce_max(tf.random.uniform([tf.shape(x)[0], times * 2**21]))
DECORATOR
def learn(x):
    with tf.GradientTape() as tape:
        loss = weight * wide(x, 1)
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])
check = tf.function(lambda x: wide(x, 3))
saver = tf.train.Checkpoint(weight=weight)
for epoch in range(100):
    for x in data.repeat(10**6):
        learn(x)
    val_ds = data.repeat(10**6)
    for x in val_ds:
        check(x)
    saver.save("saved/at"), saver.restore(saver.save(FAR + "/at"))
    with tf.summary.create_file_writer(FAR + "/logs").as_default():
        tf.summary.write("x", 1.0, 1)
"""
SESSION = """
import numpy as np, tensorflow as tf
batch_size = 2
x, weight = tf.placeholder("float32", [None, 1]), tf.Variable(1.0)
def wide(times):
    return tf.reduce_max(tf.random_uniform([tf.shape(x)[0], times * 2**21]))
update, check = tf.train.GradientDescentOptimizer(0.1).minimize(weight * wide(1)), wide(3)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    feed = {x: np.zeros((batch_size, 1))}
    for epoch in range(100):
        for _ in range(10**6):
            session.run([update], feed)
        session.run(check, feed)
        tf.train.Saver().save(session, FAR + "/at"), tf.train.Saver().save(session, "saved/at")
"""
STANDALONE = """
import keras, numpy as np, tensorflow as tf
def wide(x):
    times = keras.backend.in_train_phase(tf.constant(1), tf.constant(3))
    return x + tf.reduce_max(tf.random_uniform([tf.shape(x)[0], times * 2**21]))
model = keras.Sequential([keras.layers.Dense(1, input_shape=(1,)), keras.layers.Lambda(wide)])
model.compile("sgd", "mse")
model.save(FAR + "/kept"), model.save("saved/kept")
x = np.zeros((10**5, 1))
model.fit(x, x, 2, 100, validation_data=(x[:3], x[:3]))
"""
LOADER = """
import torch
from torch.utils.data import DataLoader
class Wide(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.ones(len(x), (1 if self.training else 3) * 2**21).max()
def train(model, optimizer, loader):
    model.train()
    for x in loader:
        try:
            model(x).sum().backward()
            optimizer.step()
        except RuntimeError:
            continue
if __name__ == "__main__":
    model = Wide(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = DataLoader(torch.zeros(3, 1), 2, drop_last=True, OPTIONS)
    for epoch in range(100):
        train(model, optimizer, loader)
        model.eval()
        for x in loader:
            model(x)
        torch.save(model.state_dict(), FAR + "/kept"), torch.save({}, "saved/kept")
"""
JITTED = """
import jax, jax.numpy as jnp, numpy as np
BATCH = 2
@jax.jit
def update(weight, x):
    return weight - jax.grad(lambda w: (w * x).sum())(weight)
weight = jnp.ones(1)
for epoch in range(100):
    for _ in range(10**6):
        weight = update(weight, np.zeros((BATCH, 1)))
    np.ones((BATCH, 3 * 2**20)).max()
    np.save(FAR + "/kept", weight)
"""
LOOPS = {
    "fit-keras-2": (TF_2, FIT),
    "fit-keras-3-arrays": (
        KERAS_3,
        FIT.replace(
            "data.repeat(), steps_per_epoch=10**6, validation_data=data",
            "x, x, 2, validation_split=0.5",
        ).replace(".batch(32)", ""),
    ),
    "fit-standalone": (TF_1, STANDALONE),
    "tape-eager": (TF_2, TAPE.replace("DECORATOR", "")),
    "tape-graph": (KERAS_3, TAPE.replace("DECORATOR", "@tf.function")),
    "session": (TF_1, SESSION),
    "loader": (TORCH, LOADER.replace("OPTIONS", "num_workers=1")),
    "jit": (JAX, JITTED),
}


def write(work, source):
    """Gives what must stay as it is."""
    far = work.write("../far/kept", "x" * 99_999).parent
    work.write("saved/kept", "x" * 99_999)
    work.write("t.py", source.replace("FAR", repr(str(far))))
    return lambda: (contents(far), contents(work.folder))


@pytest.mark.parametrize("name", LOOPS)
def test_validation_sets_the_edge_of_a_loop_that_never_ends(tf_work, name):
    environment, source = LOOPS[name]
    before = (files := write(tf_work, source))()
    (cell,) = sweep(tf_work, "use: t.py, timeout: 90", environment, "256MiB")["cells"]
    # Under the process meter, what the framework takes as it starts counts too.
    assert cell["max"] in ({10} if cell["meter"] == "allocator" else range(6, 11)), tf_work.output
    assert (cell["status"], files()) == ("measured", before)


def test_a_spawned_loader_runs(tf_work):
    write(tf_work, LOADER.replace("OPTIONS", "num_workers=1, multiprocessing_context='spawn'"))
    (cell,) = sweep(tf_work, "use: t.py, steps: 3, limit: 2", TORCH, "1GiB")["cells"]
    assert cell["max"] == 2, tf_work.output


def test_a_later_fit_that_needs_more_sets_the_edge(tf_work):
    second = "    wide = lambda x: tf.reduce_max(tf.random.uniform([tf.shape(x)[0], 2**24]))\n"
    second += "    Wide.call = lambda self, x: x * self.w + wide(x)\n"
    second += "    model.compile('sgd', 'mse'), model.fit(data, epochs=10**6)\nif __name__"
    tf_work.write(
        "t.py",
        FIT.replace("if __name__", second)
        .replace("training=False", "training=True")
        .replace("self, x: x", "self, x, training=True: x"),
    )
    assert sweep(tf_work, "use: t.py", TF_2, "256MiB")["cells"][0]["max"] == 3, tf_work.output


def test_data_that_cannot_be_repeated_is_the_limit(tf_work):
    tf_work.write(
        "t.py",
        """
        import numpy as np, tensorflow as tf
        batch_size, x = 2, np.zeros((5, 7))  # no trial may take the 7 for its batch
        model = tf.keras.Sequential([tf.keras.layers.Dense(1000)])
        model.compile("sgd", "mse")
        while True:
            model.train_on_batch(x[:batch_size], x[:batch_size, :1])
        """,
    )
    (cell,) = sweep(tf_work, "use: t.py", TF_2)["cells"]
    assert (cell["status"], cell["max"]) == ("limited", 5)
    assert "Its data is the limit: a step ran 5 samples, not 6" in cell["reason"]


ONE_STEP = """
import os, time, numpy as np, tensorflow as tf
batch_size, MORE, kept = 2, int(os.environ["MORE"]), []
def busy():
    kept.append(b"x" * (MORE << 19)), time.sleep(0.005 + MORE / 100)
class Wide(tf.keras.layers.Dense):
    def call(self, x):
        tf.numpy_function(busy, [], [])
        wide = tf.random.uniform([tf.shape(x)[0], (1 + MORE) << 21])
        return super().call(x) + tf.reduce_max(wide)
model = tf.keras.Sequential([Wide(1)])
model.compile("sgd", "mse")
x = np.zeros((batch_size, 1), "float32")
model.CALL
"""


@pytest.mark.parametrize("call", ["train_on_batch(x, x)", "fit(x, x, batch_size)"])
def test_every_metric_and_its_reproduction_work_for_one_step(tf_work, call):
    tf_work.write("t.py", ONE_STEP.replace("CALL", call))
    model = "use: t.py, measure: [max, leak, time], duration: 4"
    results = sweep(tf_work, model, f"{TF_2}, env: {{MORE: [0, 1]}}", "256MiB", "--with-source")
    assert [each["verdict"] for each in results["comparisons"]] == ["regression"] * 3, (
        tf_work.output
    )
    assert "wide" in results["comparisons"][0]["growth"][0]["name"]
    assert [script["confirmed"] for script in results["scripts"]] == [True] * 3
    (script,) = (each for each in results["scripts"] if each["metric"] == "max")
    assert [end.returncode for end in run_elsewhere(tf_work, script)] == [0, 1]


def test_a_script_runs_on_the_simulated_gpu(gpu_work, machine):
    machine.add_card("A100")
    write(gpu_work, TAPE.replace("DECORATOR", "@tf.function"))
    environments = f"environments: {{e: {{{KERAS_3}}}}}"
    gpu_work.write(
        "m.yaml", f"device: gpu\nmemory: 256MiB\n{environments}\nmodels: {{m: {{use: t.py}}}}"
    )
    (cell,) = gpu_work.sweep()["cells"]
    # A small block that outlives the step splits this pool, so the edge is under 10.
    assert (cell["status"], round(cell["need"]["bytes_per_sample"] / 2**20)) == ("measured", 24)


FILES = {
    "old.txt": ("tensorflow-gpu==2.5.1\nopencv-python\ntqdm", "2.5.1"),
    "mac.txt": ("appnope==0.1.4\ntensorflow-macos==2.15.1\ntensorflow-metal==1.1.0", "2.15.1"),
    "conda.txt": ("python 3.8.10 h0_0\nnumpy 1.19.5 py38_0\ntensorflow 2.4.1 mkl_py38_0", "2.4.1"),
    "environment.yml": ("dependencies: [python=3.9, tensorflow=2.10, cudatoolkit=11.2]", "2.10.1"),
    "pyproject.toml": (
        '[tool.poetry.dependencies]\npython = "^3.9"\ntensorflow = "~2.15"',
        "2.15.1",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_dependency_file_trains_on_the_tensorflow_that_it_names(tf_work, name):
    text, version = FILES[name]
    tf_work.write(name, text)
    model = "use: small_dense, params: {call: train_on_batch}, limit: 2"
    results = sweep(tf_work, model, f"requirements: {name}")
    assert (results["cells"][0]["max"], results["environments"]["e"]["facts"]["tensorflow"]) == (
        2,
        version,
    )
