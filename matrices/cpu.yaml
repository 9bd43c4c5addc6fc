# The default without a GPU: the reference models, shrunk for a CPU.
device: cpu
memory: 512MiB
environments:
  tf2.15: {tensorflow: 2.15.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  direct_call: {use: direct_call, params: {size: 96}}
  fpn: {use: fpn, params: {backbone: vgg16, size: 128, width: 16}, memory: 256MiB}
  deeplab_aspp: {use: deeplab_aspp, params: {size: 96, width: 8}, memory: 256MiB}
  pixelshuffler: {use: pixelshuffler, params: {size: 64, width: 16}, memory: 256MiB}
