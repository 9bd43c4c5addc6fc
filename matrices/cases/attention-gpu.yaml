# Attention over every pixel: no batch fits at the reported side, so search the side instead.
device: gpu
environments:
  tf2.22: {tensorflow: 2.22.1}
models:
  side_256: {use: attention_conv, params: {size: 256}, step: 2}
  largest_side: {use: attention_conv, params: {batch: 2}, search: size, step: 2}
