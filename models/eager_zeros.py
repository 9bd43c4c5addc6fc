"""Make tiny tensors eagerly, as in tensorflow/tensorflow#62551. Needs TensorFlow 2."""

from typing import Callable

import tensorflow as tf


def build(batch: int, calls: int = 2000) -> Callable[[], None]:
    def step() -> None:
        for _ in range(calls):
            tf.zeros([batch])

    return step
