# For .github/workflows/nightly.yml: two pinned releases beside TensorFlow's nightly, on a GPU.
# A fixed budget keeps nights comparable, whatever else is on the card. It suits a T4 and up.
device: gpu
memory: 12GiB
environments:
  tf2.15: {tensorflow: 2.15.1}
  tf2.22: {tensorflow: 2.22.1}
  nightly: {tensorflow: nightly}
models:
  direct_call: {}
  fpn: {}
  deeplab_aspp: {}
  pixelshuffler: {}
