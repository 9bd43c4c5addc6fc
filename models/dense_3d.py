"""Train one Dense layer on a sequence, as in keras-team/keras#22823.

From Keras 3.0 to 3.14 this takes about eight times the memory that it does before and after.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras


def build(batch: int, length: int = 10, width: int = 512) -> Callable[[], Any]:
    inputs = keras.layers.Input((length, width))
    model = keras.Model(inputs, keras.layers.Dense(width)(inputs))
    model.compile(keras.optimizers.Adam(), "mean_squared_error")
    values = np.random.RandomState(0).rand(batch, length, width).astype("float32")
    return lambda: model.train_on_batch(values, values)
