"""Where shipped files and the cache are."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parent
MODELS = (PACKAGE / "models").resolve()
MATRICES = (PACKAGE / "matrices").resolve()
TEMPLATES = (PACKAGE / "templates").resolve()
WORKER = PACKAGE / "worker"


def cache() -> Path:
    chosen = os.environ.get("MAXBATCH_CACHE")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("maxbatch")
    )
