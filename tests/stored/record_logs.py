"""Records the *.log files beside it: python tests/stored/record_logs.py PYTHON

They come from the `broken` environment of matrices/cases/dense.yaml. too_large and full come from
TensorFlow 2.22, whose summary is in rounded units: name those after PYTHON to record them alone.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from maxbatch import paths

START = """
from maxbatch.worker.protocol import Request
from maxbatch.worker.tensorflow import TensorFlow
TensorFlow(Request(pool_bytes=64 << 20, threads=1))
import dense_3d, tensorflow as tf
def take(mib):
    return tf.raw_ops.Empty(shape=[mib, 2**18], dtype="float32")
"""
TRIALS = {
    "full": "held = [take(8) for _ in range(9)]",
    "fragmented": "held = [take(8) for _ in range(5)][::2]; held += [take(20)]; take(16)",
    "too_large": "take(100)",
    "training": "dense_3d.build(100)()",
}


def record(name):
    variables = {
        "PYTHONPATH": f"{paths.PACKAGE.parent}:{paths.MODELS}",
        "TF_CPP_MIN_LOG_LEVEL": "0",
    }
    command = [sys.argv[1], "-Bc", START + TRIALS[name]]
    log = subprocess.run(command, env=variables, capture_output=True, text=True, check=False).stderr
    for folder, label in (
        (paths.cache(), "<cache>"),
        (paths.MODELS, "<models>"),
        (paths.PACKAGE, "<maxbatch>"),
    ):
        log = log.replace(str(folder), label)
    Path(__file__).with_name(f"{name}.log").write_text(log)


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, sys.argv[2:] or TRIALS))
