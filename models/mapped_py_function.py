"""Draw from a data set that maps `tf.py_function`, as in tensorflow/tensorflow#61344.

`wrapper` is `py_function`, which that report found to leak, or `numpy_function`.
Needs TensorFlow 2.
"""

from typing import Callable

import tensorflow as tf


def build(batch: int, wrapper: str = "py_function", features: int = 32) -> Callable[[], object]:
    if wrapper not in ("py_function", "numpy_function"):
        raise ValueError(f"wrapper must be py_function or numpy_function, not {wrapper!r}")

    def load(sample: object) -> object:
        return getattr(tf, wrapper)(lambda values: values * 2, [sample], tf.float32)

    samples = tf.data.Dataset.from_tensors(tf.ones([features])).repeat()
    batches = iter(samples.map(load).batch(batch))
    return lambda: next(batches)
