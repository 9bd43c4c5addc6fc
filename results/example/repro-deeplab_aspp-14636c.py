#!/usr/bin/env python3
# Written by maxbatch, and needs nothing of it.
#
# The largest batch of deeplab_aspp fell from 21 in tf2.15 (TensorFlow 2.15.1, Keras 2.15.0) to 18
# in tf2.22 (TensorFlow 2.22.1, Keras 3.16.0), a change of -14%, under 256 MiB on a CPU. This runs
# batch 20 in each.
#
#   python3 repro-deeplab_aspp-14636c.py setup | sh -e    # builds both environments, with uv
#   before/bin/python repro-deeplab_aspp-14636c.py before
#   after/bin/python repro-deeplab_aspp-14636c.py after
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
"""The dilated network with ASPP of gist xxxzhi/8fc8f840a8ec07fdbae7c2fc2c77b3da.

The defaults are the reported size: 228x304 images and 3,459,448 trainable parameters. `size` is
the height, and images are a third wider than that. `width` is the stem's filter count, and every
other width follows it. `bn` is batch norm's mode while training: `training` or `inference`.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    import tensorflow as ops
    from tensorflow import keras
else:
    import keras

    ops = keras.ops

layers = keras.layers

CLASSES = 14
IGNORED_LABEL = 14


class InferenceNorm(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Uses the moving statistics, yet trains scale and offset, unlike `trainable=False`.

    It is a subclass because Keras 3 overrides a `training=False` given when the graph is built.
    """

    def call(self, inputs: Any, training: Any = None) -> Any:
        return super().call(inputs, training=False)


NORMS = {"training": layers.BatchNormalization, "inference": InferenceNorm}


def relu(x: Any) -> Any:
    return layers.Activation("relu")(x)


def conv(x: Any, filters: int, kernel: int, **options: Any) -> Any:
    decay = keras.regularizers.l2(5e-4)
    return layers.Conv2D(filters, kernel, padding="same", kernel_regularizer=decay, **options)(x)


def network(bn: str = "training", size: int = 228, width: int = 64) -> Any:
    if bn not in NORMS:
        raise ValueError(f"bn must be training or inference, not {bn!r}")

    def unit(x: Any, scale: int, kernel: int, **options: Any) -> Any:
        return NORMS[bn]()(conv(x, scale * width, kernel, use_bias=False, **options))

    def bottleneck(x: Any, inner: int, outer: int, rate: int) -> Any:
        x = relu(unit(x, inner, 1))
        x = relu(unit(x, inner, 3, dilation_rate=rate))
        return unit(x, outer, 1)

    image = layers.Input((size, size * 4 // 3, 3))
    stem = layers.MaxPooling2D(3, strides=2, padding="same")(relu(unit(image, 1, 7, strides=2)))
    a = relu(layers.add([bottleneck(stem, 1, 4, rate=1), unit(stem, 4, 1)]))
    b = bottleneck(a, 4, 8, rate=2)
    active_b = relu(b)
    c = relu(layers.add([bottleneck(active_b, 4, 8, rate=2), active_b]))
    d = bottleneck(c, 4, 8, rate=4)
    side = b
    for scale in (1, 1, 2, 2):
        side = relu(unit(side, scale, 3))
    x = relu(layers.add([c, d, unit(side, 8, 1)]))
    aspp = [conv(x, CLASSES, 3, dilation_rate=rate) for rate in (6, 12, 18, 24)]
    return keras.Model(image, layers.add(aspp))


def cross_entropy(labels: Any, logits: Any) -> Any:
    labels = ops.cast(labels[:, :, :, 0], "int32")
    counted = ops.not_equal(labels, IGNORED_LABEL)
    labels = labels * ops.cast(counted, "int32")
    if hasattr(ops.nn, "sparse_softmax_cross_entropy_with_logits"):
        losses = ops.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    else:
        losses = ops.nn.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return losses * ops.cast(counted, losses.dtype)


def build(batch: int, bn: str = "training", size: int = 228, width: int = 64) -> Callable[[], Any]:
    model = network(bn, size, width)
    model.compile(keras.optimizers.SGD(2.5e-4, 0.9), cross_entropy)
    random = np.random.RandomState(0)
    images = random.rand(batch, *model.input_shape[1:]).astype("float32")
    labels = random.randint(0, IGNORED_LABEL + 1, (batch, *model.output_shape[1:3], 1))
    return lambda: model.train_on_batch(images, labels)
'''
BUDGET_MIB = 256
SIDES = {
    'before': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'size': 96, 'width': 8, 'batch': 20}},
    'after': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'size': 96, 'width': 8, 'batch': 20}},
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
