# segmentation_models#167 with our own two decoders, at its reported size.
device: gpu
environments:
  tf2.22: {tensorflow: 2.22.1}
models:
  fpn:
    params:
      backbone: [vgg16, vgg19, resnet34, resnet50, resnet101, resnext50, resnext101]
      decoder: [old, new]
    compare: decoder
