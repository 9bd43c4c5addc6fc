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
