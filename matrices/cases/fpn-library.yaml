# segmentation_models#167 with the real library, shrunk for a CPU.
device: cpu
memory: 1GiB
environments:
  lib: {tensorflow: 1.14.0, keras: 2.2.4, packages: {segmentation-models: [0.2.1, 1.0.0]}}
models:
  sm_fpn: {params: {backbone: resnet50, size: 96}}
