# tensorflow#26218, shrunk for a CPU. TensorFlow 1.11 puts every cell under the process meter.
device: cpu
memory: 256MiB
environments:
  tf1.11: {tensorflow: 1.11.0}
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  pixelshuffler: {params: {size: 64, width: 16}}
