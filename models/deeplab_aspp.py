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
