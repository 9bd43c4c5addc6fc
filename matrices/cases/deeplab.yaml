# Batch norm in training against inference mode, shrunk for a CPU.
device: cpu
memory: 256MiB
environments:
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  deeplab_aspp: {params: {bn: [training, inference], size: 96, width: 8}, compare: bn}
