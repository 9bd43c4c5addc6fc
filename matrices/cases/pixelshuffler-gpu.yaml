# tensorflow#26218 at its reported size, in the reporter's pool of 5,568 MiB.
# TensorFlow 1.11 needs your own CUDA 9.0: add cuda_home and cudnn_home. Cards from Ampere on run
# neither it nor 1.13.
device: gpu
memory: 5568MiB
environments:
  tf1.11: {tensorflow: 1.11.0}
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  pixelshuffler: {}
