"""Real TensorFlow under a CPU budget."""

import subprocess

import pytest

from maxbatch import paths

TENSOR = """
import tensorflow as tf

def build(batch):
    return lambda: tf.ones([batch, 1024, 1024])
"""


def matrix(work, environments, models, top=""):
    work.write("m.yaml", f"device: cpu\n{top}\nenvironments: {environments}\nmodels: {models}")


def python_of(work, version):
    matrix(work, f"{{a: {{tensorflow: {version}}}}}", "{fpn: }")
    return work.run("env", "build", "m.yaml").partition("ready: ")[2].rpartition(" (")[0]


def test_one_tensor_of_four_mib_a_sample_under_256(tf_work):
    tf_work.write("m.py", TENSOR)
    options = ["--tensorflow", "2.22.1", "--memory", "256MiB", "--out", "out"]
    tf_work.run("sweep", "m.py", *options, CUDA_VISIBLE_DEVICES="")
    results = tf_work.results()
    (cell,), (environment,) = results["cells"], results["environments"].values()
    assert (cell["status"], cell["meter"]) == ("measured", "allocator")
    assert 60 <= cell["max"] <= 63
    oom = next(trial for trial in cell["trials"] if trial["size"] == cell["first_oom"])
    assert oom["refused"]["shape"] == [cell["first_oom"], 1024, 1024]
    assert [proof["result"] for proof in environment["proofs"]] == ["holds"]


def test_memory_that_the_pool_cannot_see_moves_a_model_to_the_process_meter(tf_work):
    xla = TENSOR.replace(
        "lambda: tf.ones([batch, 1024, 1024])",
        "tf.function(lambda: tf.random.normal([batch]), jit_compile=True)",
    )
    tf_work.write("xla.py", xla)
    tf_work.write("plain.py", "def build(batch):\n    return lambda: bytes(batch)")
    models = "{xla: {use: xla.py, limit: 1}, plain: {use: plain.py, limit: 1}}"
    matrix(tf_work, "{a: {tensorflow: 2.15.1}}", models, "memory: 256MiB")
    results = tf_work.sweep()
    assert [(cell["meter"], cell["max"]) for cell in results["cells"]] == [("process", 1)] * 2
    assert "it runs XLA" in tf_work.report()
    assert tf_work.sweep()["cells"] == results["cells"]


def test_a_release_that_ignores_the_cap_fails_the_proof(tf_work):
    tf_work.write("m.py", TENSOR)
    matrix(tf_work, "{a: {tensorflow: 1.11.0}}", "{m: {use: m.py}}", "meter: allocator")
    cell = tf_work.sweep(code=3).cell("m@a")
    assert (cell["status"], cell["trials"]) == ("unavailable", [])
    assert "does not keep to the allocator meter" in cell["reason"]


def test_a_step_that_only_builds_a_graph_is_an_error(tf_work):
    tf_work.write("m.py", TENSOR)
    matrix(tf_work, "{a: {tensorflow: 1.11.0}}", "{m: {use: m.py, limit: 1}}")
    assert "symbolic tensor" in tf_work.sweep(code=3).cell("m@a")["reason"]
    assert "ignores a cap on its CPU allocator" in tf_work.report()


@pytest.mark.parametrize("version", [pytest.param("1.11.0", marks=pytest.mark.slow), "2.22.1"])
def test_the_reference_models_run(tf_work, version):
    models = """
      pixelshuffler: {limit: 1, params: {size: 16, width: 2}}
      deeplab_aspp: {limit: 1, params: {size: 24, width: 2, bn: inference}}
      fpn: {limit: 1, params: {size: 32, width: 16, backbone: vgg16, decoder: [old, new]}}
    """
    matrix(tf_work, f"{{a: {{tensorflow: {version}}}}}", models, "meter: process")
    assert [cell["status"] for cell in tf_work.sweep()["cells"]] == ["at_limit"] * 4


@pytest.mark.slow
def test_at_full_size_the_models_have_the_reported_parameter_counts(tf_work):
    script = """
import math, conv_classifier, deeplab_aspp, pixelshuffler
classifier = conv_classifier.network()
classifier.build((1, 150, 150, 3))
for net in pixelshuffler.network(), deeplab_aspp.network("inference"), classifier:
    print(sum(math.prod(weight.shape) for weight in net.trainable_weights))
"""
    command = [python_of(tf_work, "2.22.1"), "-Bc", script]
    counts = subprocess.run(command, cwd=paths.MODELS, capture_output=True, check=True).stdout
    assert list(map(int, counts.split())) == [176_575_171, 3_459_448, 3_453_634]


def test_the_worker_and_the_models_are_python_3_6(tf_work):
    script = "import sys\nfor f in sys.argv[1:]: compile(open(f, 'rb').read(), f, 'exec')"
    files = [*paths.WORKER.rglob("*.py"), *paths.MODELS.glob("*.py")]
    done = subprocess.run([python_of(tf_work, "1.11.0"), "-c", script, *files], check=False)
    assert done.returncode == 0


@pytest.mark.slow
def test_keras_on_jax_is_measured_by_the_process_meter(tf_work):
    models = "{pixelshuffler: {limit: 1, params: {size: 16, width: 2}}}"
    matrix(tf_work, "{a: {keras: 3.15.0, backend: jax}}", models)
    results = tf_work.sweep()
    (cell,) = results["cells"]
    assert (cell["status"], cell["meter"], cell["settings"]["XLA"]) == ("at_limit", "process", "on")
    assert "tensorflow-cpu" not in results["environments"]["a"]["packages"]


def test_a_matrix_sets_xla_and_the_precision_and_each_cell_records_them(tf_work):
    switched = "{tensorflow: 2.22.1, xla: on, precision: mixed_bfloat16}"
    models = "{small_dense: {limit: 1, params: {call: train_on_batch}}}"
    matrix(tf_work, f"{{a: {{tensorflow: 2.22.1}}, b: {switched}}}", models, "meter: allocator")
    plain, other = (cell["settings"] for cell in tf_work.sweep()["cells"])
    assert plain == {"XLA": "off", "precision": "float32", "step": "Model.train_on_batch"}
    assert other == plain | {"XLA": "on", "precision": "mixed_bfloat16"}


@pytest.mark.slow
def test_the_option_that_skips_the_pools_wait_reaches_tensorflow(tf_work):
    script = """
from maxbatch.worker.tensorflow import TensorFlow
from maxbatch.worker.protocol import Request
TensorFlow(Request(threads=1, skip_allocator_retry=True))
from tensorflow.python.eager.context import context
assert context().config.gpu_options.experimental.disallow_retry_on_allocation_failure
"""
    command = [python_of(tf_work, "2.22.1"), "-Bc", script]
    assert subprocess.run(command, cwd=paths.PACKAGE.parent, check=False).returncode == 0


def test_trials_are_forked_and_a_model_that_dozes_is_not_taken_for_an_oom(tf_work):
    dozing = """
        import os, time
        import tensorflow as tf

        def build(batch):
            with open("parents", "a") as parents:
                print(os.getppid(), os.getpid(), file=parents)
            time.sleep(2)
            return lambda: tf.ones([batch, 1024])
    """
    tf_work.write("m.py", dozing)
    matrix(tf_work, "{a: {tensorflow: 2.22.1}}", "{m: {use: m.py, limit: 4}}")
    with tf_work.start("sweep", "m.yaml", "--out", "out") as sweep:
        sweep.communicate()
    cell = tf_work.results().cell("m@a")
    assert (cell["status"], cell["max"]) == ("at_limit", 4)
    parents, workers = zip(
        *map(str.split, (tf_work.folder / "parents").read_text().splitlines()), strict=True
    )
    assert (len(set(parents)), len(set(workers))) == (1, len(cell["trials"]))
    assert len(cell["need"]["processes"]) == 3
    assert int(parents[0]) != sweep.pid


@pytest.mark.slow
def test_a_step_whose_ops_fail_one_by_one_until_the_timeout_is_an_oom(tf_work):
    many = """
        import tensorflow as tf

        def build(batch):
            size, session = tf.placeholder(tf.int32, []), tf.Session()
            ops = [tf.fill([size], float(n)) for n in range(20)]
            return lambda: session.run(ops, {size: 2**25 if batch > 1 else 2**10})
    """
    tf_work.write("m.py", many)
    models = "{m: {use: m.py, timeout: 25, limit: 2}}"
    matrix(tf_work, "{a: {tensorflow: 1.14.0}}", models, "memory: 64MiB")
    cell = tf_work.sweep().cell("m@a")
    assert (cell["status"], cell["max"], cell["first_oom"]) == ("measured", 1, 2)
    oom = next(trial for trial in cell["trials"] if trial["size"] == 2)
    assert oom["seconds"] >= 25
    assert oom["refused"]["shape"] == [2**25]


@pytest.mark.slow
def test_a_sleeper_is_ended_once_a_smaller_size_has_failed(tf_work):
    sleepy = """
        import threading, time
        import tensorflow as tf

        # The pool's words without its sleep, which would add 10 s to the test.
        REFUSAL = "OOM when allocating tensor with shape[4,1024] and type float"

        def build(batch):
            threading.Timer(500, list).start()  # it might free memory, so the pool may sleep
            time.sleep(500 if batch > 30 else 0)
            if batch > 29:
                raise tf.errors.ResourceExhaustedError(None, None, REFUSAL)
            return lambda: tf.ones([batch, 2**19])
    """
    tf_work.write("m.py", sleepy)
    models = "{m: {use: m.py, timeout: 60}}"
    matrix(tf_work, "{a: {tensorflow: 2.22.1}}", models, "memory: 64MiB")
    cell = tf_work.sweep().cell("m@a")
    assert (cell["max"], cell["first_oom"]) == (29, 30)
    assert min(cell["cut_short"]) > 30
    assert max(trial["size"] for trial in cell["trials"]) == 30
