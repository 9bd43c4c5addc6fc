# tensorflow#26218 at its reported size, in the reporter's pool of 5,568 MiB.
# TensorFlow 1.11 needs CUDA 9.0 and 1.13 needs CUDA 10.0. Cards from Ampere on run neither.
device: gpu
memory: 5568MiB
pass_env: [LD_LIBRARY_PATH] # where those CUDA libraries are
environments:
  tf1.11: {tensorflow: 1.11.0}
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  pixelshuffler: {}
