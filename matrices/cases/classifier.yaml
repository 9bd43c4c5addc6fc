# Swift for TensorFlow's fifth tutorial, in Keras and shrunk for a CPU: does either style leak?
device: cpu
memory: 512MiB
environments:
  tf2.22: {tensorflow: 2.22.1}
models:
  conv_classifier:
    params: {batch: 16, style: [chained, nested], size: 64, width: 8}
    compare: style
    measure: [leak, time]
