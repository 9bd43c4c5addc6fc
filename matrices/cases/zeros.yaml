# tensorflow#62551, a leak on Python 3.11. docs/bisect.md finds the release that ended it.
device: cpu
environments:
  py3.11: {tensorflow: 2.12.0, python: 3.11}
models:
  eager_zeros: {params: {batch: 1}, measure: [leak], duration: 10}
