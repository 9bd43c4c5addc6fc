"""Predict patch after patch in a tight loop, as in keras-team/keras#23110.

That report is of Keras on PyTorch, where each call leaves its tensors in a reference cycle.
"""

import os
from typing import Any, Callable

import numpy as np

if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    from tensorflow import keras
else:
    import keras


def build(batch: int, size: int = 64, width: int = 16) -> Callable[[], Any]:
    inputs = features = keras.layers.Input((size, size, 3))
    for _ in range(2):
        features = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(features)
    model = keras.Model(inputs, keras.layers.Conv2D(1, 1)(features))
    patches = np.random.RandomState(0).rand(batch, size, size, 3).astype("float32")
    return lambda: model.predict_on_batch(patches)
