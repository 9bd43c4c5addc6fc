"""The pixel-shuffle autoencoder of tensorflow/tensorflow#26218.

The defaults are the reported size, 176,575,171 parameters. `width` is the first convolution's
filter count, and every other width follows it. `size` is a multiple of 16.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras

layers = keras.layers


def upscale(x: Any, side: int, channels: int) -> Any:
    """Double the side: convolve to four times the channels, then shuffle them into 2x2 pixels."""
    x = layers.Conv2D(4 * channels, 3, padding="same")(x)
    x = layers.Reshape((side, side, 2, 2, channels))(x)
    x = layers.Permute((1, 3, 2, 4, 5))(x)
    return layers.Reshape((2 * side, 2 * side, channels))(x)


def network(size: int = 128, width: int = 128) -> Any:
    if size % 16:
        raise ValueError(f"size must be a multiple of 16, not {size}")
    image = x = layers.Input((size, size, 3))
    for channels in (width, 2 * width, 4 * width, 8 * width):
        x = layers.Conv2D(channels, 5, strides=2, padding="same")(x)
    side = size // 16
    x = layers.Flatten()(x)
    x = layers.Dense(8 * width)(x)
    x = layers.Dense(side * side * 8 * width)(x)
    x = layers.Reshape((side, side, 8 * width))(x)
    for channels in (4 * width, 2 * width, width, width // 2):
        x = upscale(x, side, channels)
        side *= 2
    return keras.Model(image, layers.Conv2D(3, 5, padding="same")(x))


def build(batch: int, size: int = 128, width: int = 128) -> Callable[[], Any]:
    model = network(size, width)
    model.compile(keras.optimizers.Adam(5e-5, 0.5, 0.999), "mean_absolute_error")
    images = np.random.RandomState(0).rand(batch, size, size, 3).astype("float32")
    return lambda: model.train_on_batch(images, images)
