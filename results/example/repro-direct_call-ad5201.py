#!/usr/bin/env python3
# Written by maxbatch, and needs nothing of it.
#
# The largest batch of direct_call fell from 176 in tf2.15 (TensorFlow 2.15.1, Keras 2.15.0) to 17
# in tf2.22 (TensorFlow 2.22.1, Keras 3.16.0), a change of -90%, under 512 MiB on a CPU. This runs
# batch 97 in each.
#
#   python3 repro-direct_call-ad5201.py setup | sh -e    # builds both environments, with uv
#   before/bin/python repro-direct_call-ad5201.py before
#   after/bin/python repro-direct_call-ad5201.py after
import os
import sys
import types

SETUP = r'''
uv venv --no-project --python 3.11 before
uv pip install --python before --no-deps \
  absl-py==2.1.0 astunparse==1.6.3 cachetools==5.3.3 \
  certifi==2024.2.2 charset-normalizer==3.3.2 flatbuffers==24.3.7 \
  gast==0.5.4 google-auth==2.28.2 google-auth-oauthlib==1.2.0 \
  google-pasta==0.2.0 grpcio==1.62.1 h5py==3.10.0 \
  idna==3.6 keras==2.15.0 libclang==16.0.6 \
  markdown==3.6 markupsafe==2.1.5 ml-dtypes==0.3.2 \
  numpy==1.26.4 oauthlib==3.2.2 opt-einsum==3.3.0 \
  packaging==24.0 protobuf==4.25.3 pyasn1==0.5.1 \
  pyasn1-modules==0.3.0 requests==2.31.0 requests-oauthlib==1.3.1 \
  rsa==4.9 setuptools==69.2.0 six==1.16.0 \
  tensorboard==2.15.2 tensorboard-data-server==0.7.2 tensorflow-cpu==2.15.1 \
  tensorflow-estimator==2.15.0 tensorflow-io-gcs-filesystem==0.36.0 termcolor==2.4.0 \
  typing-extensions==4.10.0 urllib3==2.2.1 werkzeug==3.0.1 \
  wheel==0.43.0 wrapt==1.14.1
uv venv --no-project --python 3.11 after
uv pip install --python after --no-deps \
  absl-py==2.5.1 astunparse==1.6.3 certifi==2026.10.19.post1 \
  charset-normalizer==3.5.3 flatbuffers==26.12.11 gast==0.7.0 \
  google-pasta==0.2.0 grpcio==1.86.1 h5py==3.14.0 \
  idna==3.22 keras==3.16.0 libclang==18.1.1 \
  markdown-it-py==4.4.0 mdurl==0.1.2 ml-dtypes==0.7.0 \
  namex==0.1.0 numpy==2.4.6 opt-einsum==3.4.0 \
  optree==0.20.0 packaging==26.4 protobuf==7.37.1 \
  pygments==2.21.1 requests==2.34.2 rich==15.0.0 \
  six==1.17.0 tensorflow-cpu==2.22.1 termcolor==3.4.0 \
  typing-extensions==4.16.0 urllib3==2.8.1 wheel==0.48.0 \
  wrapt==2.5.2
'''
MODEL = r'''
"""Call ResNet50V2 directly, outside `predict`, as in keras-team/keras#19500.

Keras 2 frees each layer's output once it has been used; the report is that Keras 3 holds them all
until the call returns. Needs TensorFlow 2.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras


def build(batch: int, size: int = 224) -> Callable[[], Any]:
    model = keras.applications.ResNet50V2(weights=None, input_shape=(size, size, 3))
    images = np.random.RandomState(0).rand(batch, size, size, 3).astype("float32")
    return lambda: model(images)
'''
BUDGET_MIB = 512
SIDES = {
    'before': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'size': 96, 'batch': 97}},
    'after': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'size': 96, 'batch': 97}},
}


def set_variables(side):
    """Some are read as a process starts, so this starts it again."""
    wanted = {"PYTHONHASHSEED": "1", "KERAS_BACKEND": side["framework"] or "tensorflow"}
    wanted["CUDA_VISIBLE_DEVICES"] = ""
    for name in "OMP", "MKL", "OPENBLAS":
        wanted[name + "_NUM_THREADS"] = "1"
    for name in "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC":
        wanted[name] = "1"
    # This puts the CPU on the allocator that GPUs use, with a cap.
    wanted.update(TF_CPU_ALLOCATOR_USE_BFC="true", TF_CPU_BFC_MEM_LIMIT_IN_MB=str(BUDGET_MIB))
    if not os.environ.get("REPRO_STARTED"):
        variables = dict(os.environ, REPRO_STARTED="1", **dict(wanted, **side["variables"]))
        os.execve(sys.executable, [sys.executable] + sys.argv, variables)


def start_framework(side):
    """Returns a function that gives the bytes in use on the device, once its work is done."""
    if side["framework"] == "tensorflow":
        import tensorflow as tf

        side["keras"] = tf.keras
        tf.keras.backend.floatx()
        for rows in 1, (BUDGET_MIB - 2) * 4096:  # makes the pool one region, as on a GPU
            tf.raw_ops.Empty(shape=[rows, 64], dtype=tf.float32)
    return int


def run(side):
    in_use = start_framework(side)
    sys.path.insert(0, os.getcwd())
    model = sys.modules["reported_model"] = types.ModuleType("reported_model")
    model.__file__ = os.path.abspath("model.py")
    exec(compile(MODEL, "MODEL", "exec"), vars(model))
    step = model.build(**side["params"])
    for _ in range(3):
        step(), in_use()
    return 'RESULT: fits'


if __name__ == "__main__":
    if sys.argv[1:] == ["setup"]:
        print(SETUP)
        sys.exit()
    if sys.argv[1:] not in (["before"], ["after"]):
        sys.exit("Say setup, before or after.")
    set_variables(SIDES[sys.argv[1]])
    try:
        print(run(SIDES[sys.argv.pop()]), flush=True)
    except Exception as error:
        text = "%s: %s" % (type(error).__name__, str(error).replace("\x1b[1m", ""))
        signs = "OOM when", "ut of memory", "MemoryError", "to allocate memory", "Dst tensor is not"
        found = [line.strip() for line in text.splitlines() if any(sign in line for sign in signs)]
        if not found:
            raise
        print('RESULT: out of memory:', found[0][-300:], flush=True)
        sys.exit(1)
