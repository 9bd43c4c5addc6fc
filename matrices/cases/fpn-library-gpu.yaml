# segmentation_models#167 with the real library, at its reported size. Batch 32 used to fit.
# Cards from Ampere on cannot run TensorFlow 1.
device: gpu
environments:
  lib: {tensorflow: 1.14.0, keras: 2.2.4, packages: {segmentation-models: [0.2.1, 1.0.0]}}
models:
  sm_fpn:
    params: {backbone: [vgg16, vgg19, resnet34, resnet50, resnet101, resnext50, resnext101]}
    require: 32
