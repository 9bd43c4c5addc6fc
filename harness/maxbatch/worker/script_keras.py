"""Finds the steps of a script in Keras, from standalone Keras 2.0 to Keras 3."""

import functools
import importlib
import inspect
import itertools
import math
from typing import Any, Callable, Dict, Set, Tuple

from .patching import after_import, wrap_call
from .script_calls import follow_optimizer, model_called
from .script_steps import VALIDATION_BATCHES, ScriptSteps, shapes_in

_FOR_EVER = 10**9
_DEFAULT_BATCH = 32
_GRAPH_MODE = [
    package + ".engine.training_v1"
    for package in ("keras", "keras.src", "tf_keras.src", "tensorflow.python.keras")
]


def _map_arrays(change: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _map_arrays(change, item) for key, item in data.items()}
    if isinstance(data, (list, tuple)):
        items = [_map_arrays(change, item) for item in data]
        return items if isinstance(data, list) else tuple(items)
    return change(data) if shapes_in(data) else data


def _filled(data: Any, rows: int) -> Any:
    """Its samples, over and over."""
    numpy = importlib.import_module("numpy")

    def fill(array: Any) -> Any:
        places = numpy.arange(rows) % len(array)
        return array.iloc[places] if hasattr(array, "iloc") else numpy.asarray(array)[places]

    return _map_arrays(lambda array: array if len(array) >= rows else fill(array), data)


def _first_batch(data: Any, size: int) -> Tuple[Any, Any]:
    """Also the data to go on with, since looking can use up a generator's first batch."""
    if shapes_in(data):
        return _map_arrays(lambda array: array[:size], data), data
    if hasattr(data, "__getitem__") and not isinstance(data, (list, tuple, dict)):
        return data[0], data
    if inspect.isgenerator(data):
        first = [next(data)]
        return first[0], (each for each in itertools.chain(_given_once(first), data))
    try:
        return next(iter(data)), data
    except (RuntimeError, TypeError, StopIteration):  # as a data set in a graph cannot be looked at
        return None, data


def _given_once(items: Any) -> Any:
    yield items.pop()


def _batches_in(data: Any, size: int) -> float:
    try:
        return math.ceil(shapes_in(data)[0][0] / size) if shapes_in(data) else len(data)
    except (TypeError, NotImplementedError):
        return math.inf


class KerasSteps:
    def __init__(self, steps: ScriptSteps) -> None:
        self._steps, self._fits = steps, 0
        self._followed: Set[Any] = set()

    def follow(self, keras: Any) -> None:
        model, steps = getattr(keras, "Model", None), self._steps
        if model is None or model in self._followed:
            return
        self._followed.add(model)
        self._follow_model(keras, model)
        for name in _GRAPH_MODE:
            if name.startswith(model.__module__.partition(".engine")[0] + ".engine"):
                after_import(name, lambda module: self._follow_model(keras, module.Model))
        wrap_call(model, "__call__", functools.partial(model_called, steps))
        optimizers = keras.optimizers
        for owner in (optimizers, getattr(optimizers, "legacy", None)):
            follow_optimizer(steps, getattr(owner, "Optimizer", None))

    def _follow_model(self, keras: Any, model: Any) -> None:
        for name in ("fit", "fit_generator"):
            wrap_call(model, name, functools.partial(self._outermost, self._fit, keras))
        for name in ("predict", "evaluate"):
            wrap_call(model, name, functools.partial(self._outermost, self._infer, keras))
        wrap_call(model, "train_on_batch", functools.partial(self._outermost, self._one, keras))

    def _outermost(self, *given: Any, **options: Any) -> Any:
        """Keras also calls these by itself."""
        action, keras, original, *arguments = given
        with self._steps.calling() as is_scripts:
            if not is_scripts:
                return original(*arguments, **options)
            call = inspect.signature(original).bind(*arguments, **options)
            return action(keras, original, call)

    def _one(self, keras: Any, original: Any, call: Any) -> Any:
        steps = self._steps
        while True:
            steps.begin()
            steps.saw(shapes_in(call.args[1:] or list(call.kwargs.values())))
            result = original(*call.args, **call.kwargs)
            steps.updates += 1
            steps.updated(id(call.args[0]))
            # A script that runs a single step has it run again, where many are needed.
            if not steps.is_endless or steps.loop_depth or steps.script.has_training_loop:
                return result

    def _look_at(self, given: Dict[str, Any]) -> int:
        """Fills its arrays to one batch, and tells of the first. Returns the size of a batch."""
        name = "generator" if "generator" in given else "x"
        size, split = given.get("batch_size") or _DEFAULT_BATCH, given.get("validation_split") or 0
        if size == self._steps.script.batch and shapes_in(given.get(name)):
            rows = math.ceil(size / (1 - split)) + bool(split)
            for key in given.keys() & {"x", "y", "sample_weight", "validation_data"}:
                given[key] = _filled(given[key], size if key == "validation_data" else rows)
        if name in given:
            first, given[name] = _first_batch(given[name], size)
            self._steps.saw(shapes_in(first))
        return int(size)

    def _infer(self, keras: Any, original: Any, call: Any) -> Any:
        steps, given = self._steps, call.arguments
        size = given.get("batch_size") or _DEFAULT_BATCH
        can_shorten = original.__name__ == "evaluate" and hasattr(call.args[0], "test_step")
        if not steps.script.trains and "x" in given and not steps.count:
            self._look_at(given)
        elif steps.count and can_shorten and not steps.is_endless:
            batches = given.get("steps") or _batches_in(given.get("x"), size)
            given["steps"] = min(batches, VALIDATION_BATCHES)
        return original(*call.args, **call.kwargs)

    def _fit(self, keras: Any, original: Any, call: Any) -> Any:
        steps, given, model = self._steps, call.arguments, call.args[0]
        size, self._fits = self._look_at(given), self._fits + 1
        given["verbose"], given["callbacks"] = 0, list(given.get("callbacks") or ())
        for name in given.keys() & {"steps_per_epoch", "validation_steps", "validation_freq"}:
            if given[name] == 0 or name == "validation_freq":  # as from len(data) // batch
                given[name] = 1
        if steps.is_timed:
            _only_training(given)
        elif not steps.is_endless and hasattr(model, "test_step"):
            _shorten_validation(given, size)
        if not steps.loop_depth:
            more = _FOR_EVER if steps.is_endless else steps.request.steps
            given["epochs"] = (given.get("epochs") or 1) + more
        # A later `fit` may need more, as when it thaws the layers. Those before it are skimmed.
        is_skimmed = self._fits < steps.script.fits and not steps.is_endless
        given["callbacks"].append(_counter(keras, steps, given, size, is_skimmed))
        return original(*call.args, **call.kwargs)


def follow_keras(steps: ScriptSteps) -> None:
    follower = KerasSteps(steps)
    for name in ("keras", "tf_keras"):
        after_import(name, follower.follow)
    after_import("tensorflow", lambda tf: follower.follow(getattr(tf, "keras", None)))


def _only_training(given: Dict[str, Any]) -> None:
    for name in ("validation_data", "validation_split", "validation_steps"):
        given.pop(name, None)
    given["callbacks"] = []
    if hasattr(given.get("x"), "element_spec"):
        given["x"], given["steps_per_epoch"] = given["x"].repeat(), _FOR_EVER


def _shorten_validation(given: Dict[str, Any], size: int) -> None:
    size, split = given.get("validation_batch_size") or size, given.get("validation_split")
    if given.get("validation_data") is not None:
        batches = _batches_in(given["validation_data"], size)
    elif split:
        batches = max(int(_batches_in(given.get("x"), 1) * split / size), 1)
    else:
        return
    given["validation_steps"] = min(given.get("validation_steps") or batches, VALIDATION_BATCHES)


def _validate_by_hand(model: Any, given: Dict[str, Any], size: int) -> None:
    """Keras before TensorFlow 2.2 may leave validation out of an epoch that is cut short."""
    data = given.get("validation_data")
    data = (given["x"], given.get("y")) if data is None and given.get("validation_split") else data
    first = None if data is None else _first_batch(data, size)[0]
    if first is not None:
        model.test_on_batch(*first)


def _counter(keras: Any, steps: ScriptSteps, given: Any, size: int, is_skimmed: bool) -> Any:
    """The callback that tells of each step. The rest of an epoch is no whole one."""
    lengths = [shape[0] for shape in shapes_in(given.get("x"))[:1]]
    rows = [int(each * (1 - (given.get("validation_split") or 0))) for each in lengths]
    whole = max(rows[0] // size, 1) if rows else math.inf
    state = {"batches": 0, "is cut": False}

    def on_batch_end(this: Any, batch: int, logs: Any = None) -> None:
        state["batches"] += 1
        steps.updates += 1
        if batch < whole and not is_skimmed:
            steps.step_ended()
            steps.saw([])
        if state["batches"] >= 2 if is_skimmed else steps.is_validation_due():
            steps.was_cut |= not is_skimmed
            steps.is_shortened = state["is cut"] = True
            if hasattr(this.model, "test_step") or is_skimmed:
                this.model.stop_training = True
            if not hasattr(this.model, "test_step"):
                _validate_by_hand(this.model, given, size)

    def on_epoch_end(this: Any, epoch: int, logs: Any = None) -> None:
        this.model.stop_training = bool(is_skimmed and state["is cut"])

    hooks: Dict[str, Any] = {"on_batch_end": on_batch_end, "on_epoch_end": on_epoch_end}
    for name in () if is_skimmed else ("on_batch_begin", "on_test_begin"):
        hooks[name] = lambda *arguments, **options: steps.begin()
    return type("StepCounter", (keras.callbacks.Callback,), hooks)()
