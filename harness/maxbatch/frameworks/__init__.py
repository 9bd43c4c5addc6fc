"""What maxbatch knows of each framework. The worker has a module of the same name for each."""

from maxbatch.frameworks.base import Framework
from maxbatch.frameworks.jax import Jax
from maxbatch.frameworks.tensorflow import TensorFlow
from maxbatch.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {each.name: each for each in (TensorFlow(), Jax(), Torch())}


def framework_named(name: str | None) -> Framework:
    return FRAMEWORKS.get(name or "", Framework())
