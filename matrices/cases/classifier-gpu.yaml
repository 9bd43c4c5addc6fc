# Swift for TensorFlow's fifth tutorial, in Keras at its reported size: does either style leak?
device: gpu
environments:
  tf2.15: {tensorflow: 2.15.1}
  tf2.22: {tensorflow: 2.22.1}
models:
  conv_classifier:
    params: {batch: 100, style: [chained, nested]}
    compare: style
    measure: [max, leak, time]
