"""`nox -s simulated`: whole runs on the simulated driver. No batch size here is a forecast.

MAXBATCH_CARDS names the cards of the default sweep, as in "T4,H100,B200". Each takes 15 to 25
minutes.
"""

import itertools
import os
import re
import shutil
import sys
from pathlib import Path

import pynvml
import pytest

import planted
import test_simulated
from maxbatch.environments.uv import uv
from simulated.libraries import imported_functions, toolkit
from support import MIB, Workspace, python_of, wait_for

CARDS = os.environ.get("MAXBATCH_CARDS", "T4").split(",")
ONE_TENSOR = """
import importlib, os

backend = os.environ["KERAS_BACKEND"]
numbers = importlib.import_module("jax.numpy" if backend == "jax" else backend)
place = {"device": "cuda"} if backend == "torch" else {}

def build(batch):
    return lambda: numbers.ones((batch, int(os.environ.get("MIB_PER_SAMPLE", 60)), 2**18), **place)
"""
SMALL_NETWORK = "pixelshuffler: {params: {size: 64, width: 16}}"


@pytest.fixture
def sweep(gpu_work):
    gpu_work.write("m.py", ONE_TENSOR)

    def run(environments, models, *options, top="memory: 2GiB", code=0):
        gpu_work.write("m.yaml", f"{top}\nenvironments: {environments}\nmodels: {{{models}}}")
        results = gpu_work.sweep(*options, code=code)
        print(*(f"{c['id']}: {c['max']} to {c['first_oom']}" for c in results["cells"]), sep="\n")
        return results

    return run


@pytest.mark.parametrize("card", CARDS)
def test_the_default_sweep(gpu_work, machine, card):
    machine.add_card(card), machine.add_card(card)
    said = gpu_work.run("sweep", "--out", "out")
    print(said[said.rindex("\n[") :])
    results = gpu_work.results()
    keras_2, keras_3 = results["environments"]
    assert {cell["status"] for cell in results["cells"]} == {"measured"}
    assert {cell["device_name"] for cell in results["cells"]} == {f"Simulated {card}"}
    assert results.verdicts()[f"direct_call@{keras_3}"] == "regression"
    before, after = (results.cell(f"direct_call@{name}")["max"] for name in (keras_2, keras_3))
    assert before > 5 * after
    trained = [f"{model}@{keras_3}" for model in ("fpn", "deeplab_aspp", "pixelshuffler")]
    assert {cell["id"]: cell["settings"]["XLA"] for cell in results["cells"]} == {
        cell["id"]: "on" if cell["id"] in trained else "off" for cell in results["cells"]
    }
    (script,) = (each for each in results["scripts"] if each["after"].startswith("direct_call"))
    assert script["confirmed"]

    # Its reader has uv, an index and a driver, and nothing else of maxbatch's.
    kept = "HOME", "LD_LIBRARY_PATH", "UV_INDEX", "SSL_CERT_FILE"
    variables = {name: gpu_work.variables[name] for name in kept if name in gpu_work.variables}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    shell = Workspace(gpu_work.folder / "out", variables | {"PATH": path})
    setup, first, second = re.findall(r"^#   (.*)", script["text"], re.M)
    shell.run("-ec", setup, program=["sh"])
    assert "RESULT: fits" in shell.run("-c", first, program=["sh"])
    assert "RESULT: out of memory" in shell.run("-c", second, program=["sh"], code=1)


def test_a_cudnn_that_wants_more_workspace_is_blamed_alone(gpu_work, machine, sweep):
    """The shape of tensorflow#26218: much has moved, and cuDNN is the cause."""
    machine.add_card(), machine.add_card()
    for release in ("8.9.6", "8.9.7"):
        machine.set_workspace(release, 700)
    environments = """
      old: {tensorflow: 2.15.1, cuda: 12.2, cudnn: 8.9.4, packages: [numpy==1.25.2]}
      new: {tensorflow: 2.15.1, cuda: 12.5, cudnn: 8.9.7, packages: [numpy==1.26.4], env: {A: 1}}
    """
    results = sweep(environments, "pixelshuffler: ", top="memory: GTX 1060 6GB")
    assert results.verdicts() == {"pixelshuffler@new": "regression"}
    ends = "--model", "pixelshuffler", "--from", "out:old", "--to", "out:new"
    said = gpu_work.run("bisect", "m.yaml", *ends, "--out", "bisected")
    print(said[said.rindex("\n[") :])
    (culprit,) = gpu_work.results("bisected")["culprits"]
    blamed = [(each["name"], each["before"], each["after"]) for each in culprit["changes"]]
    assert blamed == [("nvidia-cudnn-cu12", "8.9.5.30", "8.9.6.50")]
    assert (culprit["moved"], culprit["notes"]) == ([], [])


def test_cudnn_in_a_folder_is_blamed_alone_too(gpu_work, machine, sweep):
    machine.add_card(), machine.add_card()
    machine.set_workspace("8.9.7", 300)
    for name, cuda, cudnn in (("old", "12.2.140", "8.9.4"), ("new", "12.5.82", "8.9.7")):
        toolkit(gpu_work.folder / f"cuda-{name}", {"libcudart.so.12": cuda})
        toolkit(gpu_work.folder / f"cudnn-{name}", {"libcudnn.so.8": cudnn})
    environments = """
      old: {tensorflow: 2.15.1, cuda_home: cuda-old, cudnn_home: cudnn-old}
      new: {tensorflow: 2.15.1, cuda_home: cuda-new, cudnn_home: cudnn-new}
    """
    gpu_work.write(
        "m.yaml", f"memory: 2GiB\nenvironments: {environments}\nmodels: {{{SMALL_NETWORK}}}"
    )
    question = "--model", "pixelshuffler", "--from", "old", "--to", "new"
    gpu_work.run("bisect", "m.yaml", *question, "--out", "out")
    (culprit,) = gpu_work.results()["culprits"]
    blamed = [(each["name"], each["before"], each["after"]) for each in culprit["changes"]]
    assert (blamed, culprit["notes"]) == ([("cudnn", "8.9.4", "8.9.7")], [])


def test_cuda_and_cudnn_are_axes(gpu_work, machine, sweep):
    machine.add_card(), machine.add_card()
    environments = "{e: {tensorflow: 2.22.1, cuda: [12.5, 12.9], cudnn: [9.10.2, 9.11]}}"
    gpu_work.write(
        "versions.py",
        """
        import ctypes
        import tensorflow as tf

        def build(batch):
            cuda, cudnn = ctypes.c_int(), ctypes.CDLL("libcudnn.so.9").cudnnGetVersion()
            ctypes.CDLL("libcudart.so.12").cudaRuntimeGetVersion(ctypes.byref(cuda))
            print(cuda.value, cudnn, file=open("loaded", "a"))
            return lambda: tf.nn.conv2d(tf.ones((batch, 8, 8, 1)), tf.ones((3, 3, 1, 1)), 1, "SAME")
        """,
    )
    sweep(environments, "m: {use: versions.py, limit: 1}")
    loaded = sorted((gpu_work.folder / "loaded").read_text().splitlines())
    assert loaded == ["12050 91002", "12050 91100", "12090 91002", "12090 91100"]


def test_an_oom_that_the_nightly_does_not_raise(gpu_work, machine, sweep):
    machine.add_card(), machine.add_card()
    gpu_work.write(
        "square.py",
        """
        import tensorflow as tf

        @tf.function(jit_compile=True)
        def there_and_back(rows):
            return tf.matmul(tf.matmul(rows, rows, transpose_b=True), rows)

        def build(batch, reads=False):
            rows = tf.ones((4096 * batch, 8))  # its square takes 64 MiB times the batch's
            return lambda: there_and_back(rows).numpy() if reads else there_and_back(rows)
        """,
    )
    environments = "{e: {tensorflow: nightly, autotune: off}}"
    cells = sweep(environments, "m: {use: square.py, limit: 8, params: {reads: [false, true]}}")
    assert [(cell["max"], cell["first_oom"]) for cell in cells["cells"]] == [(5, 6)] * 2


def test_leaks_in_device_memory(gpu_work, machine, sweep):
    machine.add_card(), machine.add_card()
    gpu_work.write(
        "leaky.py",
        """
        import os, time
        import tensorflow as tf

        def build(batch):
            kept = []

            def step():
                kept.append(tf.ones(2**18))
                del kept[: 1 - int(os.environ["LEAKS"])]
                time.sleep(0.02)

            return step

        if __name__ == "__main__":
            step = build(1)
            while True:
                step()
        """,
    )
    models = """
      built: {use: leaky.py, measure: [leak], duration: 5, params: {batch: 1}},
      command: {command: [python, leaky.py], measure: [leak], duration: 15},
      unseen: {command: [python, -E, leaky.py], measure: [leak], duration: 15}
    """
    results = sweep("{e: {tensorflow: 2.15.1, env: {LEAKS: [0, 1]}}}", models, top="")
    verdicts = [*results.verdicts("leak").values()]
    assert verdicts == ["regression", "regression", "inconclusive"]
    leak = results.cell("built@e[LEAKS=1]")["leak"]
    assert (leak["memory"], leak["bytes_per_step"]) == ("device", MIB)
    assert results.cell("command@e[LEAKS=1]")["leak"]["memory"] == "device"


def test_a_tensorflow_command_has_a_largest_size(gpu_work, machine, sweep):
    machine.add_card()
    gpu_work.write("train.py", "import sys, m\nm.build(int(sys.argv[1]))()")
    environments = "{e: {tensorflow: 2.15.1, env: {MIB_PER_SAMPLE: 600}}}"
    results = sweep(environments, 'm: {command: [python, train.py, "{batch}"]}', top="")
    pool = 15000 - 100 - 1050  # less the simulated context, and TensorFlow's reserve
    assert results.cell("m@e")["max"] == pool // 600


def test_a_card_that_is_taken_mid_run_changes_no_result(gpu_work, machine):
    card = machine.add_card()
    gpu_work.write("m.py", f"{ONE_TENSOR}\nimport time\nopen('began', 'w').close(), time.sleep(2)")
    environments = "{e: {tensorflow: 2.22.1}}"
    gpu_work.write(
        "m.yaml", f"memory: 2GiB\nenvironments: {environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    with gpu_work.start("sweep", "m.yaml", "--out", "out") as process:
        wait_for((gpu_work.folder / "began").exists, 600)
        with card.occupied(13500):
            said = [*itertools.takewhile(lambda line: "Waiting" not in line, process.stdout)]
        process.communicate()
    assert "A trial does not count, since sleep" in "".join(said)
    assert gpu_work.results().cell("m@e")["max"] == 2048 // 60


def test_a_history_gates_on_cudnn(gpu_work, machine, sweep):
    machine.add_card(), machine.add_card()
    machine.set_workspace("8.9.7", 300)
    options = "--history", "history", "--fail-on-regression"
    for cudnn, code in (("8.9.4", 0), ("8.9.5", 0), ("8.9.7", 1)):
        environments = f"{{e: {{tensorflow: 2.15.1, cudnn: {cudnn}}}}}"
        results = sweep(environments, SMALL_NETWORK, *options, code=code)
    assert [script["confirmed"] for script in results["scripts"]] == [True]


@pytest.fixture
def tensorflow_1(gpu_work, machine):
    """Its environment's entry."""
    machine.add_card("GTX 1060")
    python = python_of(gpu_work, "{e: {packages: [tensorflow-gpu==1.11.0], python: 3.6}}", "cpu")
    names = imported_functions(python.parent.parent.glob("lib/*/*/tensorflow/**/*tensorflow*.so"))
    parts = "cudart", "cublas", "cufft", "curand", "cusolver"
    versions = {f"lib{part}.so.9.0": "9.0.176" for part in parts} | {"libcudnn.so.7": "7.2.1"}
    toolkit(gpu_work.folder / "cuda", versions, names)
    return "{e: {tensorflow: 1.11.0, cuda_home: cuda}}"


def test_tensorflow_1(gpu_work, machine, sweep, tensorflow_1):
    gpu_work.write(
        "graph.py",
        """
        import tensorflow as tf

        def build(batch):
            fed, session = tf.placeholder(tf.int32, [3]), tf.Session()
            filled = tf.fill(fed, 1.0).op
            return lambda: session.run(filled, {fed: (batch, 60, 2**18)})
        """,
    )
    results = sweep(tensorflow_1, "m: {use: graph.py}")
    assert results.cell("m@e")["max"] == 2048 // 60
    record = results["environments"]["e"]["cuda"]
    assert (record["cuda"], record["cudnn"]) == ("9.0", "7.2.1")


def test_tensorflow_1_on_a_card_that_another_process_holds(gpu_work, machine, tensorflow_1):
    code = """
import tensorflow as tf
whole = tf.ConfigProto(gpu_options=tf.GPUOptions(per_process_gpu_memory_fraction=0.9))
fed, session = tf.placeholder(tf.int32, [2]), tf.Session(config=whole)
session.run(tf.fill(fed, 1.0).op, {fed: (3000, 2**18)})
"""
    python = python_of(gpu_work, tensorflow_1)
    path = f"{machine.folder}:{gpu_work.folder}/cuda/lib64"
    with machine.cards[0].occupied(4000):
        log = gpu_work.run("-c", code, program=[python], code=1, LD_LIBRARY_PATH=path)
    said = gpu_work.run("explain", gpu_work.write("log", log))
    assert "as if another process held the rest" in said


def test_jax(gpu_work, machine, sweep):
    machine.add_card()
    prints = "jax.debug.print('{}', jax.numpy.ones(batch))"
    gpu_work.write("prints.py", f"import jax\ndef build(batch): return lambda: {prints}")
    # JAX asks for a device file, and for the versions of libraries that are empty here.
    site = machine.device_file("/dev/nvidiactl")
    variables = f"{{PYTHONPATH: '{site}', JAX_SKIP_CUDA_CONSTRAINTS_CHECK: 1}}"
    environments = f"{{e: {{keras: 3.15.0, backend: jax, env: {variables}}}}}"
    models = f"m: {{use: m.py}}, prints: {{use: prints.py, limit: 1}}, {SMALL_NETWORK}"
    cells = sweep(environments, models)["cells"]
    assert [cell["status"] for cell in cells] == ["measured", "at_limit", "measured"]
    assert cells[0]["max"] == 2048 // 60


def test_pytorch(gpu_work, machine, sweep):
    """Its wheel links to every library of CUDA, so those are made for it."""
    machine.add_card()
    machine.add_card().fail("nvmlDeviceGetComputeRunningProcesses", pynvml.NVML_ERROR_NO_PERMISSION)
    machine.set_workspace("9.10.2", 200)
    python = gpu_work.folder / "env/bin/python"
    uv("venv", f"--python={sys.executable}", python.parent.parent)
    others = "keras==3.15.0 filelock fsspec jinja2 networkx sympy nvidia-cuda-nvrtc-cu12"
    for packages in (["--no-deps", "torch==2.9.1"], others.split()):
        uv("pip", "install", f"--python={python}", *packages, folder=gpu_work.folder)
    names = imported_functions(python.parent.parent.glob("lib/*/site-packages/torch/lib/*.so"))
    empty = "cufft.so.11 cufile.so.0 cupti.so.12 curand.so.10 cusolver.so.11 cusparse.so.12"
    empty += " cusparseLt.so.0 nccl.so.2 nvshmem_host.so.3"
    versions = {f"lib{name}": "0.0.0" for name in empty.split()} | {"libcudnn.so.9": "9.10.2"}
    versions |= {f"lib{name}.so.12": "12.9.1" for name in ("cudart", "cublas", "cublasLt")}
    toolkit(gpu_work.folder / "cuda", versions, names)
    gpu_work.write(
        "convolves.py",
        """
        import torch

        def build(batch):
            images = torch.ones((batch, 1, 1024, 1024), device="cuda")
            return lambda: torch.nn.functional.conv2d(images, images[:1, :, :1, :1])
        """,
    )
    environments = "{e: {interpreter: env/bin/python, backend: torch, cuda_home: cuda}}"
    models = f"m: {{use: m.py}}, convolves: {{use: convolves.py}}, {SMALL_NETWORK}"
    cells = sweep(environments, models)["cells"]
    assert [cell["status"] for cell in cells] == ["measured"] * 3
    assert cells[0]["max"] == 2048 // 60
    assert "The pool had refused a request" in {trial["message"] for trial in cells[1]["trials"]}
    keys = "interpreter: env/bin/python, backend: torch, cuda_home: cuda"
    results = planted.check_planted(gpu_work, keys, planted.TORCH, top="memory: 2GiB")
    assert {cell["need"]["source"] for cell in results["cells"]} == {"allocations"}


def test_a_toolkit_on_disk_is_recorded_as_loaded_and_its_script_runs_alone(gpu_work, machine):
    machine.add_card(), machine.add_card()
    versions = {"libcudart.so.12": "12.9.79", "libcudnn.so.8": "8.9.4", "libcudnn.so.9": "9.11.0"}
    home = toolkit(gpu_work.folder / "cuda", versions)
    python = python_of(gpu_work, test_simulated.NEW)
    (nvcc,) = python.parent.parent.glob("lib/*/site-packages/nvidia/cuda_nvcc")
    for part in ("bin", "nvvm"):
        shutil.copytree(nvcc / part, home / part)
    gpu_work.write("m.py", f"{test_simulated.ONE_TENSOR}\nprint('FLAGS', os.environ['XLA_FLAGS'])")
    amounts = "{MIB_PER_SAMPLE: [2000, 4000]}"
    environments = f"{{e: {{interpreter: '{python}', cuda_home: cuda, env: {amounts}}}}}"
    gpu_work.write(
        "m.yaml", f"memory: GTX 1060\nenvironments: {environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    results = gpu_work.sweep("--with-source")
    for record in results["environments"].values():
        assert (record["cuda"]["cuda"], record["cuda"]["cudnn"]) == ("12.9", "9.11.0")
    (script,) = results["scripts"]
    assert script["confirmed"]
    assert "on a Simulated T4" in script["text"].replace("\n# ", " ")

    shell = Workspace(gpu_work.folder, {"PATH": os.defpath, "LD_LIBRARY_PATH": str(machine.folder)})
    command = f"out/{script['name']}", "before"
    assert "Set $REPRO_CUDA_HOME" in shell.run(*command, program=[python], code=1)
    alone = shell.run(*command, program=[python], REPRO_CUDA_HOME=str(home))
    flags, result = re.findall(r"^(?:FLAGS|RESULT).*", alone, re.M)
    assert result == "RESULT: fits"
    assert flags.endswith(f'--xla_gpu_cuda_data_dir="{home}"')
    assert "--xla_gpu_memory_limit_slop_factor=38" in flags  # 95% of 6 GiB in 15
    (confirming,) = gpu_work.folder.glob("out/.private/logs/repro*before*")
    assert flags in confirming.read_text().splitlines()
