"""Run in the environment under test: answers "fit" or "oom" for each size on standard input.

It holds TensorFlow to the budget with maxbatch's own code, so that all methods meet the same pool.
"""

import gc
import json
import runpy
import sys

from maxbatch.worker.protocol import Request
from maxbatch.worker.tensorflow import TensorFlow

model, params, budget = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
framework = TensorFlow(Request(pool_bytes=budget, threads=1))
build = runpy.run_path(model)["build"]


def fits(size):
    try:
        step = build(size, **params)
        for _ in range(3):
            step()
    except sys.modules["tensorflow"].errors.OpError:
        return False
    return True


for line in sys.stdin:
    print("fit" if fits(int(line)) else "oom", flush=True)
    framework.keras.backend.clear_session()
    gc.collect()
