"""The layer of lschirmer/Attention-Augmented-Convolutional-Keras-Networks, in training.

Its logits are [batch, heads, size², size²], so memory grows with the fourth power of the side. At
the defaults and batch 2, one such tensor is 64 GiB. `depth` is that of all heads' keys and values.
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


def relative_logits(q: Any, table: Any, heads: int, side: int) -> Any:
    """Along the last spatial axis of `q`. Gives [batch, heads, rows, rows, columns, columns]."""
    x = ops.reshape(ops.tensordot(q, table, [[4], [1]]), (-1, heads * side, side, 2 * side - 1))
    # From offsets to positions: pad so that each row slides along by one, then cut.
    x = ops.pad(x, [[0, 0], [0, 0], [0, 0], [0, 1]])
    x = ops.pad(
        ops.reshape(x, (-1, heads * side, 2 * side * side)), [[0, 0], [0, 0], [0, side - 1]]
    )
    x = ops.reshape(x, (-1, heads * side, side + 1, 2 * side - 1))[:, :, :side, side - 1 :]
    return ops.tile(ops.reshape(x, (-1, heads, side, 1, side, side)), (1, 1, 1, side, 1, 1))


def attend(qkv: Any, heads: int, depth: int, side: int, relative: bool) -> Any:
    each, pixels = depth // heads, side * side
    q, k, v = (ops.reshape(part, (-1, heads, pixels, each)) for part in ops.split(qkv, 3, axis=3))
    q = q * each**-0.5
    logits = ops.matmul(q, ops.transpose(k, (0, 1, 3, 2)))
    if relative:
        # As upstream, the tables are random draws and are not trained.
        tables = np.random.RandomState(0).randn(2, 2 * side - 1, each).astype("float32")
        q = ops.reshape(q, (-1, heads, side, side, each))
        across = relative_logits(q, tables[0], heads, side)
        down = relative_logits(ops.transpose(q, (0, 1, 3, 2, 4)), tables[1], heads, side)
        both = ops.transpose(across, (0, 1, 2, 4, 3, 5)) + ops.transpose(down, (0, 1, 4, 2, 5, 3))
        logits = logits + ops.reshape(both, (-1, heads, pixels, pixels))
    mixed = ops.reshape(ops.matmul(ops.nn.softmax(logits), v), (-1, heads, side, side, each))
    return ops.reshape(ops.transpose(mixed, (0, 2, 3, 1, 4)), (-1, side, side, depth))


def build(
    batch: int = 2,
    size: int = 256,
    filters: int = 32,
    depth: int = 8,
    heads: int = 2,
    relative: bool = True,
) -> Callable[[], Any]:
    image = layers.Input((size, size, 3))
    local = layers.SeparableConv2D(filters - depth, 3, padding="same")(image)
    qkv = layers.Conv2D(3 * depth, 1)(image)
    attended = layers.Lambda(
        lambda x: attend(x, heads, depth, size, relative), output_shape=(size, size, depth)
    )(qkv)
    model = keras.Model(image, layers.concatenate([local, layers.Conv2D(depth, 1)(attended)]))
    model.compile(keras.optimizers.Adam(), "mean_squared_error")
    random = np.random.RandomState(0)
    images = random.rand(batch, size, size, 3).astype("float32")
    targets = random.rand(batch, size, size, filters).astype("float32")
    return lambda: model.train_on_batch(images, targets)
