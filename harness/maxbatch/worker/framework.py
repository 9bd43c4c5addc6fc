"""What the worker asks of a framework, and the switches that it sets through Keras."""

import functools
import importlib
import importlib.util
import inspect
from typing import Any, Callable, Dict, Optional, Sequence, Tuple

from .protocol import Request, WorkerError


class Framework:
    keras: Any = None
    checks: Sequence[Tuple[str, Callable[[], Any]]] = ()  # by the name of their prelude

    def __init__(self, request: Request) -> None:
        """Starts the framework, held to the budget."""

    def facts(self) -> Dict[str, str]:
        """Settings that can change a result without anyone having chosen them."""
        return {}

    def allocate(self, size: int) -> None:
        """Take `size` bytes from the pool and give them back."""
        raise NotImplementedError("this environment has no framework with a memory pool")

    def finish(self, result: Any) -> None:
        """Return once the step that gave `result` has really run."""

    def current(self) -> Optional[int]:
        """What the pool has in use now, where it can tell."""
        return None

    def peak(self) -> Optional[int]:
        """The most that the pool has had in use, where it can tell."""
        return None

    def reset_peak(self) -> bool:
        """Start the peak again from what is in use now. Returns whether it could."""
        return False

    def has_refused_silently(self) -> bool:
        """Whether the pool has refused a request, where it writes no such thing to the log."""
        return False

    def pool_used(self) -> Optional[bool]:
        """Whether the model took anything from the pool, where it can tell."""
        return None


def standalone_keras() -> Any:
    """None where a model uses JAX or PyTorch directly."""
    return importlib.import_module("keras") if importlib.util.find_spec("keras") else None


def configure(framework: Framework, request: Request) -> None:
    _apply_switches(framework.keras, request)
    for name, code, check in request.preludes:
        names: Dict[str, Any] = {}
        exec(code, names)
        if check:
            framework.checks = [*framework.checks, (name, functools.partial(eval, check, names))]


def _apply_switches(keras: Any, request: Request) -> None:
    xla, precision = request.switches.get("xla"), request.switches.get("precision")
    if (xla or precision) and keras is None:
        raise WorkerError("'xla' and 'precision' are set through Keras, which is not installed")
    if xla and "jit_compile" in inspect.signature(keras.Model.compile).parameters:
        _force_jit(keras.Model, xla == "on")
    elif xla == "on":
        raise WorkerError("'xla: on' needs Keras 2.8 or later")
    if precision and _has_policies(keras):
        keras.mixed_precision.set_global_policy(precision)
    elif precision not in (None, "float32"):
        raise WorkerError(f"'precision: {precision}' needs TensorFlow 2.4 or later")


def _force_jit(model: Any, jit: bool) -> None:
    original = model.compile

    @functools.wraps(original)
    def forced(*arguments: Any, **options: Any) -> Any:
        return original(*arguments, **{**options, "jit_compile": jit})

    model.compile = forced


def _has_policies(keras: Any) -> bool:
    return hasattr(getattr(keras, "mixed_precision", None), "set_global_policy")


def read_settings(framework: Framework) -> Dict[str, str]:
    """After the steps, since the model may have set its own."""
    settings = {name: "on" if check() else "off" for name, check in framework.checks}
    keras = framework.keras
    if _has_policies(keras):
        settings["precision"] = keras.mixed_precision.global_policy().name
    elif keras is not None:
        settings["precision"] = keras.backend.floatx()
    return settings
