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
