# Two leaks that a CPU shows: tensorflow#62551 (eager_zeros) and tensorflow#58676 (predict).
device: cpu
environments:
  tf2.12-py3.10: {tensorflow: 2.12.0, python: 3.10}
  tf2.12-py3.11: {tensorflow: 2.12.0, python: 3.11}
  tf2.22: {tensorflow: 2.22.1}
models:
  eager_zeros: {params: {batch: 1}, measure: [leak]}
  predict: {use: small_dense, params: {batch: 64, call: predict}, measure: [leak]}
