"""Scripts as people have them, with no framework and on TensorFlow."""

import ctypes
import hashlib

import pytest

from support import HERE
from test_batch_place import notebook
from test_scripts import run_elsewhere


def sweep(work, model, environment=HERE, memory="64MiB", *arguments, **options):
    matrix = f"device: cpu\nmemory: {memory}\nenvironments: {{e: {{{environment}}}}}\n"
    work.write("m.yaml", f"{matrix}models: {{m: {{{model}}}}}")
    return work.sweep(*arguments, **options)


def contents(folder):
    files = (each for each in folder.rglob("*") if not {"out", "m.yaml"} & {*each.parts})
    return {f: f.is_file() and hashlib.sha256(f.read_bytes()).digest() for f in files}


WRITES = """
import argparse, glob, os, pathlib, shutil, sqlite3, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int)
parser.add_argument("--far")
args = parser.parse_args()
here, far = pathlib.Path(__file__).resolve().parent, pathlib.Path(args.far)
assert not os.path.exists("new") and open("log.txt").read() == "old"  # no trial sees another's
assert sum(len(files) for _, _, files in os.walk("data")) == 601 == len(list(here.rglob("*.x")))
open("log.txt", "a").write("er")
assert (here / "log.txt").read_text() == "older"
(here / "large.bin").write_bytes(b"lost")
os.makedirs("new/deep")
shutil.rmtree("runs")
os.rename("data/many/1.x", "data/many/moved")
(far / "kept.txt").write_text("lost")
(far / "made").mkdir()
sqlite3.connect(str(far / "made/db")).execute("create table t (a)")
assert glob.glob(f"{far}/made/*") and (far / "kept.txt").read_text() == "lost"
subprocess.run("echo lost > log.txt; echo new > by-shell.txt", shell=True, check=True)
assert open("log.txt").read() == "lost\\n"
while True:
    try:
        len(b"x" * (args.batch_size * 6 << 20))
        if args.batch_size > 5:
            raise MemoryError
    except Exception:
        continue
"""


def test_a_script_that_never_ends_changes_nothing_and_cannot_hide_an_oom(work, tmp_path):
    work.write("t.py", WRITES)
    work.write("log.txt", "old"), work.write("large.bin", "x" * 99_999), work.write("runs/a/b", "")
    for name in ["one.x", *(f"many/{number}.x" for number in range(600))]:
        work.write(f"data/{name}", "")
    far = work.write("../far/kept.txt", "kept").parent
    before = contents(work.folder), contents(far)
    (cell,) = sweep(work, f"use: t.py, args: [--far, {far}]")["cells"]
    assert (cell["max"], cell["first_oom"]) == (5, 6), work.output
    assert cell["batch_place"] == "the option --batch-size (t.py:3)"
    assert cell["batch_place"] in work.output
    assert (contents(work.folder), contents(far)) == before
    assert str(far) not in work.report() + (work.folder / "out/results.json").read_text()


@pytest.mark.slow
def test_a_notebook_that_runs_once_is_compared_and_reproduced(work, index):
    work.write("size.py", "import os\nMIB = int(os.environ['MIB'])")
    cells = "%time from size import MIB", "BATCH = 1", "held = b'x' * (BATCH * MIB << 20)"
    work.write("n.ipynb", notebook(*cells))
    results = sweep(work, "use: n.ipynb", "env: {MIB: [6, 12]}", "64MiB", "--with-source")
    assert [cell["max"] for cell in results["cells"]] == [10, 5]
    (script,) = results["scripts"]
    assert "hush" not in script["text"]
    assert [end.returncode for end in run_elsewhere(work, script)] == [0, 1]


def test_a_short_loop_goes_on_for_a_leak(work):
    work.write(
        "t.py",
        """
        import time
        kept = []
        for i in range(3):
            kept.append(b"x" * 2**18), time.sleep(0.004)
        """,
    )
    (cell,) = sweep(work, "use: t.py, measure: [leak], duration: 0.8", memory="256MiB")["cells"]
    assert 0.9 < cell["leak"]["bytes_per_step"] / 2**18 < 1.1


# A sample takes 8 MiB in training, and where it is validated three times that.
FIT = """
import numpy as np, tensorflow as tf
class Wide(tf.keras.layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(shape=())
    def call(self, x, training=False):
        wide = tf.random.uniform([tf.shape(x)[0], 2**21 * (1 if training else 3)])
        return x * self.w + tf.reduce_max(wide, 1, keepdims=True)
def main():
    x = np.zeros((3, 1), "float32")
    data = tf.data.Dataset.from_tensor_slices((x, x)).batch(32)
    model = tf.keras.Sequential([Wide()])
    model.compile("sgd", "mse")
    saver = tf.keras.callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True)
    model.fit(data.repeat(), steps_per_epoch=10**6, validation_data=data, callbacks=[saver])
if __name__ == "__main__":
    main()
"""


@pytest.mark.slow
def test_fit_is_validated_with_a_full_batch_of_a_small_data_set(tf_work):
    tf_work.write("t.py", FIT), tf_work.write("best.weights.h5", "x" * 99_999)
    before = contents(tf_work.folder)
    (cell,) = sweep(tf_work, "use: t.py", "tensorflow: 2.22.1", "256MiB")["cells"]
    assert (cell["max"], cell["first_oom"]) == (10, 11), tf_work.output
    assert cell["need"]["source"] == "allocations"
    assert contents(tf_work.folder) == before


@pytest.mark.skipif(
    ctypes.CDLL(None).syscall(444, 0, 0, 1) < 2, reason="this kernel has no Landlock"
)
def test_a_write_that_cannot_be_redirected_is_refused(work):
    far = work.write("../far.txt", "kept")
    work.write(
        "t.py", f"import os\nbs = 1\nassert os.system('echo lost > {far}')\nb'x' * (bs * 20 << 20)"
    )
    assert (sweep(work, "use: t.py")["cells"][0]["max"], far.read_text()) == (3, "kept")
