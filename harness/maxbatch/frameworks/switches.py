"""Where a switch can have no effect, so that comparing its values would show nothing."""

from collections.abc import Collection

from maxbatch.frameworks import framework_named

THROUGH_KERAS = "xla", "precision"
ON_A_GPU = "autotune", "workspace", "allocator"


def why_no_effect(
    switch: str, framework: str | None, packages: Collection[str] | None, device: str
) -> str:
    """`framework` and `packages` are None until they are known, and the first is empty for none."""
    has_keras = packages is None or any(name.startswith("keras") for name in packages)
    if switch in framework_named(framework).refused_switches:
        return f"'{switch}' cannot be set on {framework}. Remove it."
    if switch in ON_A_GPU and device == "cpu":
        return f"'{switch}' has no effect on a CPU. Remove it."
    if framework == "":
        return f"'{switch}' has no effect without TensorFlow, PyTorch or JAX. Remove it."
    if switch in THROUGH_KERAS and framework in ("torch", "jax") and not has_keras:
        return f"'{switch}' is set through Keras, which this environment lacks. Remove it."
    return ""
