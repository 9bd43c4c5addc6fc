"""Notes which of a Keras model's methods the steps go through, so that a report can name it."""

import functools
from typing import Any, Dict, Set

from .patching import wrap_call

TRAINING = "fit", "train_on_batch"
METHODS = (*TRAINING, "evaluate", "test_on_batch", "predict", "predict_on_batch", "__call__")


class KerasCalls:
    def __init__(self) -> None:
        self._seen: Set[str] = set()
        self._running, self._has_begun = "", False

    def follow(self, keras: Any) -> None:
        for name in METHODS:
            wrap_call(getattr(keras, "Model", None), name, functools.partial(self._note, name))

    def before_step(self) -> None:
        """A script's steps begin inside its call of `fit`."""
        self._has_begun = True
        self._seen.update(filter(None, [self._running]))

    def _note(*given: Any, **options: Any) -> Any:
        self, method, original, *arguments = given
        if self._running:  # Keras also calls these by itself
            return original(*arguments, **options)
        # Only in a plain call does it matter how the model was put together.
        kind = type(arguments[0]).__name__ if method == "__call__" else ""
        self._running = f"{kind if kind in ('Functional', 'Sequential') else 'Model'}.{method}"
        if self._has_begun:
            self._seen.add(self._running)
        try:
            return original(*arguments, **options)
        finally:
            self._running = ""

    def settings(self) -> Dict[str, str]:
        """Empty unless one method stands for the steps. Validation is a part of training."""
        found = {each for each in self._seen if each.endswith(TRAINING)} or self._seen
        return {"step": min(found)} if len(found) == 1 else {}
