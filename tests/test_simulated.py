"""TensorFlow's GPU builds on the simulated driver. tests/long has the runs that take minutes."""

import pytest

from support import MIB, python_of, wait_for

BOTH = "{old: {tensorflow: 2.15.1}, new: {tensorflow: 2.22.1}}"
NEW = "{new: {tensorflow: 2.22.1}}"
OLD = "{old: {tensorflow: 2.15.1}}"

ONE_TENSOR = """
import os
import tensorflow as tf

def build(batch):
    return lambda: tf.ones((batch, int(os.environ.get("MIB_PER_SAMPLE", 4)), 2**18))
"""


@pytest.fixture
def sweep(gpu_work, machine):
    """On two cards."""
    machine.add_card(), machine.add_card()

    def run(environments, models, top="", code=0, **variables):
        text = f"device: gpu\n{top}\nenvironments: {environments}\nmodels: {models}"
        gpu_work.write("m.yaml", text)
        return gpu_work.sweep(code=code, **variables)

    return run


def test_one_tensor_gets_the_size_that_arithmetic_gives(gpu_work, sweep):
    gpu_work.write("m.py", ONE_TENSOR)
    results = sweep(BOTH, "{m: {use: m.py}}", "memory: 5344MiB\nresolution: 1")
    largest = (5344 * MIB - 1280) // (4 * MIB)  # TensorFlow keeps 1,280 bytes of scratch space
    assert [(c["max"], c["first_oom"]) for c in results["cells"]] == [(largest, largest + 1)] * 2
    assert results.verdicts() == {"m@new": "unchanged"}
    assert {cell["device_name"] for cell in results["cells"]} == {"Simulated T4"}
    assert "(2 x Simulated T4)" in gpu_work.output
    for name in ("report.html", "summary.md", "junit.xml"):
        assert "Simulated T4" in (gpu_work.folder / "out" / name).read_text()


@pytest.mark.slow
def test_xla_is_on_where_the_step_is_compiled_and_not_for_the_optimizer_alone(gpu_work, sweep):
    gpu_work.write(
        "m.py",
        """
        import numpy as np
        from tensorflow import keras

        def build(batch):
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
            model.compile("adam", "mse")
            return lambda: model.fit(np.ones((batch, 4)), np.ones((batch, 1)), batch, verbose=0)
        """,
    )
    environments = "{old: {tensorflow: 2.15.1, xla: [auto, on]}, new: {tensorflow: 2.22.1}}"
    cells = sweep(environments, "{m: {use: m.py, limit: 1}}")["cells"]
    assert [cell["settings"]["XLA"] for cell in cells] == ["off", "on", "on"]


@pytest.mark.slow
def test_models_as_people_write_them(gpu_work, sweep):
    gpu_work.write(
        "guide.py",
        """
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
        tf.config.set_visible_devices(gpus[0], "GPU")
        tf.config.experimental.set_memory_growth(gpus[0], True)
        own = tf.config.LogicalDeviceConfiguration(memory_limit=9999)
        tf.config.set_logical_device_configuration(gpus[0], [own])
        tf.config.threading.set_intra_op_parallelism_threads(3)

        def build(batch):
            return lambda: tf.ones((batch, 3 * 2**26))
        """,
    )
    gpu_work.write("idle.py", "def build(batch): return lambda: None")
    gpu_work.write(
        "wide.py",
        """
        import tensorflow as tf

        def build(batch):
            bias = tf.zeros(256, "half")
            return lambda: tf.nn.bias_add(tf.zeros((batch, 2**22, 256), "half"), bias)
        """,
    )
    models = """
      guide: {use: guide.py, memory: 1GiB}
      eager_zeros: {limit: 1, memory: 1GiB, params: {calls: 1}}
      idle: {use: idle.py, limit: 1, memory: 1GiB}
      wide: {use: wide.py, limit: 2}
    """
    results = sweep(BOTH, models, code=3)
    for side in ("old", "new"):
        assert results.cell(f"guide@{side}")["first_oom"] == 2
        assert results.cell(f"eager_zeros@{side}")["status"] == "at_limit"
        assert "took no memory on the GPU" in results.cell(f"idle@{side}")["reason"]
        assert "An element count overflowed 32 bits" in results.cell(f"wide@{side}")["reason"]


@pytest.mark.slow
def test_ooms_that_cudnn_words_as_something_else(gpu_work, machine, sweep):
    machine.set_workspace("9.10.2", 500)
    gpu_work.write(
        "m.py",
        """
        import tensorflow as tf

        def build(batch, kind="convolution"):
            if kind == "convolution":
                images, kernel = tf.ones((batch, 4096, 4096, 1)), tf.ones((3, 3, 1, 1))
                return lambda: tf.nn.conv2d(images, kernel, 1, "SAME")
            steps, state = tf.zeros((2**14, batch, 8)), tf.zeros((1, batch, 1024))
            weights = tf.zeros(4 * 1024 * (8 + 1024 + 2))
            return lambda: tf.raw_ops.CudnnRNNV3(
                input=steps, input_h=state, input_c=state, params=weights,
                sequence_lengths=tf.constant([2**14] * batch),
            )
        """,
    )
    models = "{m: {use: m.py, params: {kind: [convolution, lstm]}}}"
    cells = sweep("{e: {tensorflow: 2.22.1, autotune: off}}", models, "memory: 1GiB")["cells"]
    assert [cell["status"] for cell in cells] == ["measured"] * 2
    assert "full" in {(trial["autopsy"] or {}).get("cause") for trial in cells[1]["trials"]}
    logs = "".join(file.read_text() for file in gpu_work.folder.glob("out/.private/logs/*lstm*"))
    assert "Failed to call DoRnnForward" in logs
    assert "CUDNN failed to allocate the scratch space" in str(cells[0]["trials"])


@pytest.mark.slow
def test_a_tensorflow_command_is_read_by_its_pool_and_not_by_the_card(gpu_work, sweep):
    gpu_work.write(
        "train.py",
        """
        import sys
        import tensorflow as tf

        tf.ones((int(sys.argv[1]), 2**26))
        """,
    )
    models = """
      m: {command: [python, train.py, "{batch}"], limit: 2}
      unseen: {command: [python, -E, train.py, "{batch}"], limit: 2}
    """
    seen, unseen = (cell["trials"][0] for cell in sweep(OLD, models)["cells"])
    assert (seen["size"], seen["peak_bytes"] // MIB) == (2, 512)
    assert (unseen["outcome"], unseen["peak_bytes"]) == ("fit", None)


def test_a_step_ends_when_its_kernels_have(gpu_work, machine, sweep):
    machine.set(kernel_microseconds=500_000)
    gpu_work.write(
        "m.py",
        """
        import time
        import tensorflow as tf

        def build(batch):
            return lambda: print(time.monotonic(), file=open("starts", "a")) or tf.ones(2**20)
        """,
    )
    sweep(OLD, "{m: {use: m.py, limit: 1, steps: 3}}")
    _, second, third = map(float, (gpu_work.folder / "starts").read_text().split())
    assert third - second >= 0.5


@pytest.mark.parametrize("starts_cuda", [False, True])
def test_trials_share_one_import_unless_it_starts_cuda(gpu_work, sweep, starts_cuda):
    note_import = "print(file=open('imports', 'a'))\n"
    start_cuda = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)" * starts_cuda
    gpu_work.write("site/sitecustomize.py", note_import + start_cuda)
    gpu_work.write("m.py", ONE_TENSOR)
    environment = "{e: {tensorflow: 2.15.1, env: {PYTHONPATH: site}}}"
    results = sweep(environment, "{m: {use: m.py, limit: 1}}", CUDA_VISIBLE_DEVICES="0")
    assert results.cell("m@e")["max"] == 1
    # The server, and then perhaps the two checks of the budget and the one trial.
    assert (gpu_work.folder / "imports").read_text().count("\n") == (4 if starts_cuda else 1)


@pytest.mark.slow
def test_xla_compiles_a_program_once_only_where_it_does_not_autotune(gpu_work, machine, sweep):
    machine.set_workspace("9.10.2", 0, 300)
    gpu_work.write(
        "m.py",
        """
        import glob, os, re
        import tensorflow as tf

        def build(batch):
            folders = re.findall('directory="(.*)"', os.environ.get("TF_XLA_FLAGS", ""))
            print(sum(len(glob.glob(f"{x}/*")) for x in folders), file=open("kept", "a"))
            images, kernel = tf.ones((batch, 256, 256, 4)), tf.ones((3, 3, 4, 4))
            convolve = tf.function(lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"), jit_compile=True)
            return lambda: convolve(images, kernel)
        """,
    )
    models = "{first: {use: m.py, limit: 1}, second: {use: m.py, limit: 1}}"
    environments = "{e: {tensorflow: 2.22.1, autotune: [off, on]}}"
    cells = sweep(environments, models, CUDA_VISIBLE_DEVICES="0")["cells"]
    assert sorted((gpu_work.folder / "kept").read_text().split()) == ["0", "0", "0", "1"]
    off, on, off_again, on_again = (cell["trials"][0]["peak_bytes"] for cell in cells)
    assert off == off_again < 300 * MIB < on == on_again
    assert [cell["settings"]["XLA"] for cell in cells] == ["on"] * 4


def test_a_trial_waits_for_room_for_its_context_too(gpu_work, machine):
    card = machine.add_card()
    gpu_work.write(
        "m.py", f"import os, time\n{ONE_TENSOR}\nopen('began', 'w').close(), time.sleep(2)"
    )
    gpu_work.write("m.yaml", f"memory: 1GiB\nenvironments: {OLD}\nmodels: {{m: {{use: m.py}}}}")
    with gpu_work.start("sweep", "m.yaml", "--wait", "0") as process:
        wait_for((gpu_work.folder / "began").exists, 600)
        with card.occupied(15000 - 1024 - 50):
            said = process.communicate()[0]
    assert "has 1.05 GiB free, and the budget needs 1.29 GiB: sleep" in said


def test_a_tensorflow_that_sees_no_gpu_never_goes_on_without_one(gpu_work, machine, sweep):
    del gpu_work.variables["UV_INDEX"]
    python = python_of(gpu_work, OLD, "cpu")
    gpu_work.write("m.py", ONE_TENSOR)
    results = sweep(f"{{e: {{interpreter: '{python}'}}}}", "{m: {use: m.py}}", code=3)
    cell = results.cell("m@e")
    assert (cell["device"], cell["status"], cell["trials"]) == ("gpu", "unavailable", [])
    assert "TensorFlow sees no GPU" in cell["reason"]
    assert results["environments"]["e"]["cuda"] == {}
    assert machine.cards[0].uuid not in str(results)
