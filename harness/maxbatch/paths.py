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


def public_name(path: Path, folder: Path) -> str:
    """A path as it may be published: from the matrix's folder, or outside it the name alone."""
    for inner, outer in ((Path(os.path.normpath(path)), folder), (path, folder.resolve())):
        if inner.is_relative_to(outer) and ".." not in inner.relative_to(outer).parts:
            return str(inner.relative_to(outer))
    return path.name
