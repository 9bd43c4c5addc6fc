# segmentation_models#167 with our own two decoders, shrunk for a CPU.
device: cpu
memory: 256MiB
resolution: 5%
environments:
  tf2.15: {tensorflow: 2.15.1}
models:
  backbones:
    use: fpn
    params:
      backbone: [resnext101, resnext50, resnet101, resnet34, vgg19, vgg16]
      size: 128
      width: 16
  decoders:
    use: fpn
    params: {backbone: resnet50, decoder: [old, new], size: 128, width: 16}
    compare: decoder
