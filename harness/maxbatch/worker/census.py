"""What Python holds: its objects by type, and its bytes by the line that asked for them.

Counting takes time and memory, so it is done only in a process whose peak is not used.
"""

import collections
import contextlib
import gc
import itertools
import os
import sys
import tracemalloc
from typing import Any, Callable, Dict, List, Tuple

from .protocol import Piled

MOST_NAMED = 20
_BUILT_IN = bytes, bytearray, str, list, tuple, dict, set, collections.deque
# The bytes of an array's data, by the top module and the name of a class that it derives from.
_DATA_BYTES: Dict[str, Callable[[Any], int]] = {
    "numpy.ndarray": lambda array: array.nbytes,
    "torch.Tensor": lambda tensor: tensor.numel() * tensor.element_size(),
    "jaxlib.ArrayImpl": lambda array: array.nbytes,
    "tensorflow.EagerTensor": lambda tensor: tensor.shape.num_elements() * tensor.dtype.size,
}


class Tally(Dict[str, Tuple[int, int]]):
    """By name: how many there are, and their bytes. It has a class so as not to be counted."""


def _name(kind: type) -> str:
    module = str(getattr(kind, "__module__", "builtins")).partition(".")[0]
    is_own = module in ("builtins", "__main__", "_maxbatch_model")
    return kind.__name__ if is_own else f"{module}.{kind.__name__}"


def _all_objects() -> List[Any]:
    """The collector does not list arrays, text, numbers, or a container that has nothing else."""
    tracked = found = [each for each in gc.get_objects() if type(each) is not Tally]
    others: Dict[int, Any] = {}
    while found:
        held = itertools.filterfalse(gc.is_tracked, gc.get_referents(*found))
        new = {id(each): each for each in held if id(each) not in others}
        others.update(new)
        found = list(new.values())
    return [*tracked, *others.values()]


def _bytes_of(kind: type, objects: List[Any]) -> int:
    if kind in _BUILT_IN:
        return sum(map(sys.getsizeof, objects))
    size = kind.__basicsize__ * len(objects)
    for measure in filter(None, (_DATA_BYTES.get(_name(each)) for each in kind.__mro__)):
        for each in objects:
            with contextlib.suppress(Exception):  # a tensor that is being traced has no size
                size += int(measure(each))
    return size


def count_types() -> Tally:
    by_type: Dict[int, List[Any]] = collections.defaultdict(list)
    for each in _all_objects():
        by_type[id(type(each))].append(each)
    tally = Tally()
    for objects in by_type.values():
        kind = type(objects[0])
        name = sys.intern(_name(kind))
        number, size = tally.get(name, (0, 0))
        tally[name] = number + len(objects), size + _bytes_of(kind, objects)
    return tally


def count_places() -> Tally:
    """Of what was asked for since tracemalloc started, and is still there."""
    own = os.path.dirname(__file__), tracemalloc.__file__
    found = ((x.traceback[0], x) for x in tracemalloc.take_snapshot().statistics("lineno"))
    return Tally(
        (f"{frame.filename}:{frame.lineno}", (each.count, each.size))
        for frame, each in found
        if not frame.filename.startswith(own)
    )


def gained(fate: str, by: str, before: Tally, after: Tally, steps: int) -> List[Piled]:
    """The largest, and with no name all the others together."""
    rows = []
    for name in {*before, *after}:
        old, new = before.get(name, (0, 0)), after.get(name, (0, 0))
        rows.append((new[1] - old[1], new[0] - old[0], name))
    rows.sort(reverse=True)
    named = [row for row in rows[:MOST_NAMED] if row[0] > 0]
    rest = rows[len(named) :]
    named.append((sum(row[0] for row in rest), sum(row[1] for row in rest), ""))
    return [Piled(fate, by, name, number, size, steps) for size, number, name in named]
