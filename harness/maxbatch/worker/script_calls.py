"""Finds the steps of a script's own loop, in its calls to TensorFlow, PyTorch and JAX."""

import functools
import itertools
from typing import Any, Callable, Iterator, List, Set

from .patching import after_import, wrap_call
from .script_steps import ScriptSteps, shapes_in

# A session's fetch may be an update, or hold one among its inputs this many ops away.
_MOST_HOPS = 3


def model_called(*given: Any, **options: Any) -> Any:
    steps, original, model, *inputs = given
    if steps.call_depth:
        return original(model, *inputs, **options)
    shapes = shapes_in([inputs, options])
    if shapes:  # and not the symbolic ones that build a model
        steps.saw(shapes)
        steps.begin()
    with steps.calling():
        return original(model, *inputs, **options)


def follow_optimizer(steps: ScriptSteps, owner: Any) -> None:
    def made(original: Any, *arguments: Any, **options: Any) -> None:
        steps.has_optimizer = True
        original(*arguments, **options)

    wrap_call(owner, "__init__", made)
    for name in ("apply", "apply_gradients", "stateless_apply"):
        wrap_call(owner, name, functools.partial(weights_updated, steps))


def weights_updated(*given: Any, **options: Any) -> Any:
    steps, original, optimizer, *arguments = given
    with steps.calling() as is_scripts:
        result = original(optimizer, *arguments, **options)
    steps.updates += 1
    if is_scripts and steps.is_eager():
        steps.updated(id(optimizer))
    elif is_scripts:
        steps.training_ops.add(getattr(result, "op", result))
    return result


def gradient_taken(*given: Any, **options: Any) -> Any:
    """It ends a step only where no optimizer is there to."""
    steps, original, *arguments = given
    with steps.calling() as is_scripts:
        result = original(*arguments, **options)
    steps.gradients += 1
    if is_scripts and not steps.has_optimizer and steps.is_eager():
        steps.updated("gradient")
    return result


def compiled_called(*given: Any, **options: Any) -> Any:
    """A compiled function is a step if it trained while it was traced."""
    steps, leaves, original, function, *inputs = given
    if steps.call_depth:
        return original(function, *inputs, **options)
    updates, gradients = steps.updates, steps.gradients
    shapes = shapes_in(leaves([inputs, options]))
    steps.begin()
    with steps.calling():
        result = original(function, *inputs, **options)
    if steps.updates > updates or (steps.gradients > gradients and not steps.has_optimizer):
        steps.training_ops.add(id(function))
    # What comes back in the shape that it went in is state, such as weights or a random key.
    state = [*shapes_in(leaves(result)), *([] if leaves is _as_given else [(2,)])]
    is_training = id(function) in steps.training_ops
    if is_training or shapes:
        steps.saw([shape for shape in shapes if shape not in state])
    if is_training and steps.is_eager():
        steps.updated(id(function))
    return result


def _as_given(value: Any) -> Any:
    return value


def _follow_tensorflow(steps: ScriptSteps, tf: Any) -> None:
    old = getattr(tf.compat, "v1", tf)
    steps.is_eager = lambda: bool(tf.executing_eagerly() or not _has_ops(old))
    follow_optimizer(steps, old.train.Optimizer)
    wrap_call(tf.GradientTape, "gradient", functools.partial(gradient_taken, steps))
    wrap_call(tf.GradientTape, "__enter__", functools.partial(_tape_entered, steps))
    if hasattr(tf, "function"):
        called = functools.partial(compiled_called, steps, _as_given)
        wrap_call(type(tf.function(lambda: None)), "__call__", called)
    wrap_call(old.Session.__bases__[0], "run", functools.partial(_session_ran, steps, set()))
    owner = next(each for each in tf.data.Dataset.__mro__[::-1] if "batch" in vars(each))
    for name in ("batch", "padded_batch"):
        wrap_call(owner, name, functools.partial(_whole_batches, steps, tf))


def _has_ops(tf: Any) -> bool:
    return bool(tf.get_default_graph().version)


def _tape_entered(steps: ScriptSteps, original: Callable[[Any], Any], tape: Any) -> Any:
    steps.begin()
    return original(tape)


def _session_ran(*given: Any, **options: Any) -> Any:
    steps, known, original, session, *arguments = given
    if steps.training_ops:
        steps.begin()
    with steps.calling() as is_scripts:
        result = original(session, *arguments, **options)
    fetches, feed = [*arguments, options.get("fetches"), options.get("feed_dict")][:2]
    feed = options.get("feed_dict", feed)
    ops = _fetched_ops(fetches) if is_scripts else []
    for op in (op for op in ops if op not in known):
        known.add(op)
        if _inputs_of(op) & steps.training_ops:
            known.add((op, "trains"))
    training = [op for op in ops if (op, "trains") in known]
    if training or (is_scripts and shapes_in(feed)):
        steps.saw(shapes_in(feed))
    if training:
        steps.updated(training[0])
    return result


def _fetched_ops(fetches: Any) -> List[Any]:
    fetches = list(fetches.values()) if isinstance(fetches, dict) else fetches
    if isinstance(fetches, (list, tuple)):
        return [op for each in fetches for op in _fetched_ops(each)]
    op = getattr(fetches, "op", fetches)
    return [op] if hasattr(op, "control_inputs") else []


def _inputs_of(op: Any) -> Set[Any]:
    found = {op}
    for _ in range(_MOST_HOPS):
        found |= {x for at in found for x in (*at.control_inputs, *(i.op for i in at.inputs))}
    return found


def _whole_batches(*given: Any, **options: Any) -> Any:
    """A data set whose length is known is repeated to a whole number of batches."""
    steps, tf, original, data, *arguments = given
    size = [*arguments, options.get("batch_size")][0]
    if isinstance(size, int) and size == steps.script.batch and tf.executing_eagerly():
        length = int(tf.data.experimental.cardinality(data))
        if length > 0 and length % size:
            data = data.repeat().take(length + -length % size)
    return original(data, *arguments, **options)


def _follow_torch(steps: ScriptSteps, torch: Any) -> None:
    followed = set()

    def made(original: Any, optimizer: Any, *arguments: Any, **options: Any) -> None:
        original(optimizer, *arguments, **options)
        steps.has_optimizer = True
        if type(optimizer) not in followed:
            followed.add(type(optimizer))
            wrap_call(type(optimizer), "step", functools.partial(weights_updated, steps))

    wrap_call(torch.optim.Optimizer, "__init__", made)
    wrap_call(torch.nn.Module, "__call__", functools.partial(model_called, steps))
    for name in ("backward", "grad"):
        wrap_call(torch.autograd, name, functools.partial(gradient_taken, steps))
    sampler = torch.utils.data.BatchSampler
    wrap_call(sampler, "__iter__", functools.partial(_whole_samples, steps))
    wrap_call(sampler, "__len__", lambda original, this: max(original(this), 1))


def _whole_samples(steps: ScriptSteps, original: Any, sampler: Any) -> Iterator[List[Any]]:
    """A batch that the data cannot fill has its samples over again."""
    size, batch = sampler.batch_size, None
    if size != steps.script.batch:
        yield from original(sampler)
        return
    for batch in original(sampler):
        steps.is_filled |= batch[0] is not None  # an iterable data set has no numbers
        yield list(itertools.islice(itertools.cycle(batch), size))
    if batch is None:  # its only batch was dropped
        steps.is_filled = True
        batch = list(itertools.islice(itertools.cycle(sampler.sampler), size))
        yield from filter(None, [batch])


class _Jitted:
    """JAX's own type cannot be changed."""

    def __init__(self, function: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = function, call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(_call_it, self.__wrapped__, *arguments, **options)

    def __get__(self, this: Any, owner: Any = None) -> Any:
        return self if this is None else functools.partial(self, this)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def _call_it(*given: Any, **options: Any) -> Any:
    return given[0](*given[1:], **options)


def _follow_jax(steps: ScriptSteps, jax: Any) -> None:
    call = functools.partial(compiled_called, steps, jax.tree_util.tree_leaves)

    def compiled(original: Any, *arguments: Any, **options: Any) -> Any:
        function = original(*arguments, **options)
        if not arguments and "fun" not in options:  # a decorator with options
            return functools.partial(compiled, function)
        return _Jitted(function, call)

    def differentiated(original: Any, *arguments: Any, **options: Any) -> Any:
        function = original(*arguments, **options)

        @functools.wraps(function)
        def noted(*inputs: Any, **named: Any) -> Any:
            return gradient_taken(steps, function, *inputs, **named)

        return noted

    for name in ("jit", "pmap"):
        wrap_call(jax, name, compiled)
    for name in ("grad", "value_and_grad"):
        wrap_call(jax, name, differentiated)


def follow_tensorflow(steps: ScriptSteps) -> None:
    after_import("tensorflow", functools.partial(_follow_tensorflow, steps))


def follow_torch(steps: ScriptSteps) -> None:
    after_import("torch", functools.partial(_follow_torch, steps))


def follow_jax(steps: ScriptSteps) -> None:
    after_import("jax", functools.partial(_follow_jax, steps))
