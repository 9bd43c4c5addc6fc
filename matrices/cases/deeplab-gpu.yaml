# Batch norm in training against inference mode, in the reporter's pool: 40% of a TITAN X.
device: gpu
memory: 4876MiB
pass_env: [LD_LIBRARY_PATH] # TensorFlow 1.13 needs CUDA 10.0, which cards from Ampere on cannot run
environments:
  tf1.13: {tensorflow: 1.13.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  deeplab_aspp: {params: {bn: [training, inference]}, compare: bn, require: 10}
