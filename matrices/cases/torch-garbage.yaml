# keras#23110: on PyTorch, predict_on_batch leaves its tensors to the garbage collector.
device: cpu
environments:
  keras3.11: {backend: torch, torch: 2.13.0, keras: 3.11.3}
  keras3.13: {backend: torch, torch: 2.13.0, keras: 3.13.2}
models:
  patch_inference: {params: {batch: 8}, measure: [leak]}
