"""Short fingerprints."""

import hashlib
import json
import secrets
from pathlib import Path
from typing import Any

from maxbatch import paths
from maxbatch.locks import lock


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def private_digest(*parts: Any) -> str:
    """Salted with a value that never leaves the cache, so that it cannot be used to guess."""
    file = paths.cache() / "salt"
    with lock(file):
        if not file.read_bytes():
            file.write_bytes(secrets.token_bytes(32))
        return digest(file.read_bytes().hex(), *parts)
