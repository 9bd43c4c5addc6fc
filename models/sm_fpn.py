"""FPN from the real segmentation_models library, whose version is then the axis.

The environment needs that library and standalone Keras 2; matrices/cases/fpn-library.yaml has one.
"""

from typing import Any, Callable

import keras
import numpy as np
import segmentation_models


def build(
    batch: int, backbone: str = "resnet50", size: int = 224, classes: int = 1, freeze: bool = True
) -> Callable[[], Any]:
    model = segmentation_models.FPN(
        backbone,
        input_shape=(size, size, 3),
        classes=classes,
        activation="sigmoid",
        encoder_weights=None,
        encoder_freeze=freeze,
    )
    model.compile(keras.optimizers.RMSprop(), "binary_crossentropy")
    random = np.random.RandomState(0)
    images = random.rand(batch, size, size, 3).astype("float32")
    masks = random.randint(0, 2, (batch, size, size, classes)).astype("float32")
    return lambda: model.train_on_batch(images, masks)
