# keras#22823, which Keras 3.15.0 fixed. docs/bisect.md bisects it both ways.
device: cpu
memory: 256MiB
environments:
  fixed: {tensorflow: 2.19.1, keras: 3.15.0}
  broken: {tensorflow: 2.20.0, keras: 3.14.1}
models:
  dense_3d: {}
