"""What maxbatch knows of each framework. The worker has a module of the same name for each."""

from maxbatch.frameworks.base import Framework
from maxbatch.frameworks.jax import Jax
from maxbatch.frameworks.tensorflow import TensorFlow
from maxbatch.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {each.name: each for each in (TensorFlow(), Jax(), Torch())}


_FAMILIES = [("keras", "keras-nightly"), *(each.distributions for each in FRAMEWORKS.values())]


def family(package: str) -> tuple[str, ...]:
    """The distributions that install the same module. The first is its everyday name."""
    return next((names for names in _FAMILIES if package in names), (package,))


def leader_of(package: str) -> str:
    """The framework that it is released with, or else its own everyday name."""
    leaders = (name for name, each in FRAMEWORKS.items() if package in each.companions)
    return next(leaders, family(package)[0])


def framework_named(name: str | None) -> Framework:
    return FRAMEWORKS.get(name or "", Framework())
