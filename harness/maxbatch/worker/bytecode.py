"""A temporary environment is not compiled as it is installed. Its first import does that."""

import contextlib
import os
import sys
from typing import Iterator

from .protocol import MANIFEST


@contextlib.contextmanager
def keeping_bytecode() -> Iterator[None]:
    """Only in maxbatch's own environments. A user's is left untouched."""
    sys.dont_write_bytecode = not os.path.exists(os.path.join(sys.prefix, MANIFEST))
    try:
        yield
    finally:
        sys.dont_write_bytecode = True
