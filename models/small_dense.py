"""Two dense layers, called in a loop, as in tensorflow/tensorflow#58676.

`call` is `predict`, which that report found to leak, or `train_on_batch`, the control.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras


def build(batch: int, call: str = "predict", features: int = 32) -> Callable[[], Any]:
    inputs = keras.layers.Input((features,))
    hidden = keras.layers.Dense(64, activation="relu")(inputs)
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    random = np.random.RandomState(0)
    x, y = (random.rand(batch, columns).astype("float32") for columns in (features, 1))
    if call == "predict":
        return lambda: model.predict(x, verbose=0)
    if call != "train_on_batch":
        raise ValueError(f"call must be predict or train_on_batch, not {call!r}")
    model.compile(keras.optimizers.Adam(), "mean_squared_error")
    return lambda: model.train_on_batch(x, y)
