"""The cats-and-dogs classifier of Swift for TensorFlow's fifth tutorial, in Keras.

The defaults are the reported size, 3,453,634 parameters. `style` is `chained`, a Sequential, or
`nested`, a subclass that calls the layers one inside the other. `width` is the first
convolution's filter count, and every other width follows it. `size` is at least 46.
"""

import os
from typing import Any, Callable, List

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras

layers = keras.layers


def stack(width: int) -> List[Any]:
    stages = [
        layer
        for filters in (width, 2 * width, 4 * width, 4 * width)
        for layer in (layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D(2))
    ]
    head = [layers.Dense(16 * width, activation="relu"), layers.Dense(2, activation="softmax")]
    return [*stages, layers.Flatten(), *head]


class Nested(keras.Model):  # type: ignore[misc]
    def __init__(self, parts: List[Any]) -> None:
        super().__init__()
        self.parts = parts

    def call(self, x: Any) -> Any:
        for part in self.parts:
            x = part(x)
        return x


STYLES = {"chained": keras.Sequential, "nested": Nested}


def network(style: str = "chained", width: int = 32) -> Any:
    if style not in STYLES:
        raise ValueError(f"style must be chained or nested, not {style!r}")
    return STYLES[style](stack(width))


def build(
    batch: int, style: str = "chained", size: int = 150, width: int = 32
) -> Callable[[], Any]:
    model = network(style, width)
    model.compile(keras.optimizers.Adam(0.001), "sparse_categorical_crossentropy")
    random = np.random.RandomState(0)
    images = random.rand(batch, size, size, 3).astype("float32")
    labels = random.randint(0, 2, (batch, 1))
    return lambda: model.train_on_batch(images, labels)
