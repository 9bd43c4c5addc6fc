#!/usr/bin/env python3
# Written by maxbatch, and needs nothing of it.
#
# The largest batch of fpn fell from 16 in tf2.15 (TensorFlow 2.15.1, Keras 2.15.0) to 13 in
# tf2.22 (TensorFlow 2.22.1, Keras 3.16.0), a change of -19% (between -24% and -12%), under 256
# MiB on a CPU. This runs batch 15 in each.
#
#   python3 repro-fpn-34b671.py setup | sh -e    # builds both environments, with uv
#   before/bin/python repro-fpn-34b671.py before
#   after/bin/python repro-fpn-34b671.py after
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
"""A feature pyramid network, after qubvel/segmentation_models#167.

`decoder` is `old` (that library's 0.2.1, which merges at a quarter of the input's side) or `new`
(1.0, which merges at half). `width` is the backbone's first filter count, and every other width
follows it; it is a multiple of 16. `size` is a multiple of 32.
"""

import os
from typing import Any, Callable, Dict, List, Sequence, Tuple

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    import tensorflow as ops
    from tensorflow import keras
else:
    import keras

    ops = keras.ops

layers = keras.layers

# The top of a backbone, at 1/32 of the input's side, and its skips at 1/16, 1/8, 1/4 and 1/2.
Features = Tuple[Any, List[Any]]


def conv(x: Any, filters: int, kernel: int, stride: int = 1) -> Any:
    """The residual backbones pad with a layer, which costs a copy of the input."""
    if kernel > 1:
        x = layers.ZeroPadding2D(kernel // 2)(x)
    return layers.Conv2D(filters, kernel, strides=stride, use_bias=False)(x)


def norm(x: Any) -> Any:
    return layers.BatchNormalization()(x)


def relu(x: Any) -> Any:
    return layers.Activation("relu")(x)


def vgg(x: Any, blocks: Sequence[int], width: int) -> Features:
    skips = []
    for count, scale in zip(blocks, (1, 2, 4, 8, 8)):
        for _ in range(count):
            x = layers.Conv2D(scale * width, 3, padding="same", activation="relu")(x)
        skips.append(x)
        x = layers.MaxPooling2D(2)(x)
    return x, skips[:0:-1]


def basic_unit(x: Any, filters: int, stride: int, first: bool) -> Tuple[Any, Any]:
    """Each kind of unit returns its output and its first activation, where a skip leaves."""
    skip = relu(norm(x))
    shortcut = conv(skip, filters, 1, stride) if first else x
    y = relu(norm(conv(skip, filters, 3, stride)))
    return layers.add([conv(y, filters, 3), shortcut]), skip


def bottleneck_unit(x: Any, filters: int, stride: int, first: bool) -> Tuple[Any, Any]:
    skip = relu(norm(x))
    shortcut = conv(skip, 4 * filters, 1, stride) if first else x
    y = relu(norm(conv(skip, filters, 1)))
    y = relu(norm(conv(y, filters, 3, stride)))
    return layers.add([conv(y, 4 * filters, 1), shortcut]), skip


def channels(x: Any, start: int, count: int) -> Any:
    return layers.Lambda(lambda t: t[:, :, :, start : start + count])(x)


def grouped_unit(x: Any, filters: int, stride: int, first: bool) -> Tuple[Any, Any]:
    """ResNeXt's unit. As in the library, its 32 groups are 32 slices and 32 convolutions."""
    shortcut = norm(conv(x, 4 * filters, 1, stride)) if first else x
    skip = relu(norm(conv(x, 2 * filters, 1)))
    padded = layers.ZeroPadding2D(1)(skip)
    each = 2 * filters // 32
    groups = [
        layers.Conv2D(each, 3, strides=stride, use_bias=False)(channels(padded, i * each, each))
        for i in range(32)
    ]
    y = relu(norm(layers.concatenate(groups)))
    return relu(layers.add([norm(conv(y, 4 * filters, 1)), shortcut])), skip


def residual(x: Any, blocks: Sequence[int], width: int, unit: Callable[..., Any]) -> Features:
    x = layers.BatchNormalization(scale=False)(x)
    x = relu(norm(conv(x, width, 7, 2)))
    skips = [x]
    x = layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))
    for stage, count in enumerate(blocks):
        for index in range(count):
            halves = stage > 0 and index == 0
            x, skip = unit(x, width * 2**stage, 2 if halves else 1, index == 0)
            if halves:
                skips.append(skip)
    return (x if unit is grouped_unit else relu(norm(x))), skips[::-1]


BACKBONES: Dict[str, Callable[[Any, int], Features]] = {
    "vgg16": lambda x, width: vgg(x, (2, 2, 3, 3, 3), width),
    "vgg19": lambda x, width: vgg(x, (2, 2, 4, 4, 4), width),
    "resnet34": lambda x, width: residual(x, (3, 4, 6, 3), width, basic_unit),
    "resnet50": lambda x, width: residual(x, (3, 4, 6, 3), width, bottleneck_unit),
    "resnet101": lambda x, width: residual(x, (3, 4, 23, 3), width, bottleneck_unit),
    "resnext50": lambda x, width: residual(x, (3, 4, 6, 3), width, grouped_unit),
    "resnext101": lambda x, width: residual(x, (3, 4, 23, 3), width, grouped_unit),
}


def block(x: Any, filters: int, kernel: int = 3) -> Any:
    return relu(norm(layers.Conv2D(filters, kernel, padding="same", use_bias=False)(x)))


def nearest(x: Any, factor: int) -> Any:
    return layers.UpSampling2D(factor)(x) if factor > 1 else x


def bilinear(x: Any, factor: int) -> Any:
    if factor == 1:
        return x
    # UpSampling2D has no `interpolation` before TensorFlow 1.13.
    resize = getattr(ops.image, "resize_bilinear", None) or ops.image.resize
    side = int(x.shape[1]) * factor
    return layers.Lambda(lambda t: resize(t, (side, side)))(x)


def old_decoder(top: Any, skips: List[Any], width: int, classes: int) -> Any:
    pyramid = [block(top, 4 * width, 1)]
    for skip in skips[:3]:
        pyramid.append(layers.add([block(skip, 4 * width, 1), nearest(pyramid[-1], 2)]))
    heads = [block(block(level, 2 * width), 2 * width) for level in pyramid]
    x = layers.concatenate([bilinear(head, factor) for head, factor in zip(heads, (8, 4, 2, 1))])
    x = block(x, 8 * width)
    return bilinear(layers.Conv2D(classes, 3, padding="same")(x), 4)


def new_decoder(top: Any, skips: List[Any], width: int, classes: int) -> Any:
    x = top if int(top.shape[-1]) == 4 * width else layers.Conv2D(4 * width, 1)(top)
    heads = []
    for skip in skips:
        x = layers.add([nearest(x, 2), layers.Conv2D(4 * width, 1)(skip)])
        heads.append(block(block(x, 2 * width), 2 * width))
    x = layers.concatenate([nearest(head, factor) for head, factor in zip(heads, (8, 4, 2, 1))])
    x = block(x, 2 * width)
    return layers.Conv2D(classes, 3, padding="same")(bilinear(x, 2))


DECODERS = {"old": old_decoder, "new": new_decoder}


def network(
    backbone: str = "resnet50",
    decoder: str = "new",
    size: int = 224,
    width: int = 64,
    classes: int = 1,
    freeze: bool = True,
) -> Any:
    if backbone not in BACKBONES:
        raise ValueError(f"backbone must be one of {', '.join(BACKBONES)}, not {backbone!r}")
    if decoder not in DECODERS:
        raise ValueError(f"decoder must be old or new, not {decoder!r}")
    image = layers.Input((size, size, 3))
    top, skips = BACKBONES[backbone](image, width)
    for layer in keras.Model(image, top).layers:
        # The library's frozen encoder keeps its batch norm trainable.
        layer.trainable = not freeze or isinstance(layer, layers.BatchNormalization)
    logits = DECODERS[decoder](top, skips, width, classes)
    return keras.Model(image, layers.Activation("sigmoid")(logits))


def build(
    batch: int,
    backbone: str = "resnet50",
    decoder: str = "new",
    size: int = 224,
    width: int = 64,
    classes: int = 1,
    freeze: bool = True,
) -> Callable[[], Any]:
    model = network(backbone, decoder, size, width, classes, freeze)
    model.compile(keras.optimizers.RMSprop(), "binary_crossentropy")
    random = np.random.RandomState(0)
    images = random.rand(batch, size, size, 3).astype("float32")
    masks = random.randint(0, 2, (batch, size, size, classes)).astype("float32")
    return lambda: model.train_on_batch(images, masks)
'''
BUDGET_MIB = 256
SIDES = {
    'before': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'backbone': 'vgg16', 'size': 128, 'width': 16, 'batch': 15}},
    'after': {'framework': 'tensorflow', 'variables': {'TF_ENABLE_ONEDNN_OPTS': '0'}, 'params': {'backbone': 'vgg16', 'size': 128, 'width': 16, 'batch': 15}},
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
