# Batch norm in training against inference mode, in the reporter's pool: 40% of a TITAN X.
# Cards from Ampere on cannot run TensorFlow 1.
device: gpu
memory: 4876MiB
environments:
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  deeplab_aspp: {params: {bn: [training, inference]}, compare: bn, require: 10}
