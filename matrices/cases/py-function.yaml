# tensorflow#61344: a slow leak in native code, from tf.py_function in Dataset.map.
device: cpu
environments:
  tf2.13: {tensorflow: 2.13.0}
models:
  mapped_py_function: {params: {batch: 32}, measure: [leak]}
