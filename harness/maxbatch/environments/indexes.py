"""The user's package index settings. uv reads its own; pip's apply where uv has none."""

import functools
import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

import platformdirs

from maxbatch.environments.commands import UnavailableError, run
from maxbatch.errors import UserError

_UV_VARIABLE = re.compile(r"UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|CONFIG_FILE)")
_UV_SETTING = re.compile(
    rb"^\s*(\[\[(tool\.uv\.)?index\]\]|(extra-)?index-url|no-index|find-links)", re.M
)
# `pip config list` orders its files by name, so it does not say which of two settings wins.
_ASK_PIP = """
import json
from pip._internal.commands import create_command
print(json.dumps(vars(create_command("install").parse_args([])[0]), default=str))
"""
_PYPI = "https://pypi.org/simple"
_asking = threading.Lock()


def index_variables(folder: Path) -> dict[str, str]:
    """pip's settings as uv's variables, which keep a password out of the process list."""
    if _uv_settings(folder):
        return {}
    with _asking:
        pip = _pip_settings()
    variables = {
        "UV_INDEX_URL": pip["index_url"].strip() if pip["index_url"] != _PYPI else "",
        "UV_EXTRA_INDEX_URL": " ".join(pip["extra_index_urls"]),
        "UV_FIND_LINKS": ",".join(x for x in pip["find_links"] if "://" in x or Path(x).exists()),
        "UV_INSECURE_HOST": " ".join(pip["trusted_hosts"]),
        "UV_NO_INDEX": "1" if pip["no_index"] else "",
    }
    if variables["UV_EXTRA_INDEX_URL"]:
        # pip takes the best version from all its indexes, and its users' settings count on that.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
    return {name: value for name, value in variables.items() if value}


def index_identity(folder: Path) -> list[str]:
    """Changes whenever a package's name might come to mean another file."""
    return [*_uv_settings(folder), *index_variables(folder).values()]


def uses_pypi(folder: Path) -> bool:
    """Someone who has put another index in its place does not expect us to go past that."""
    return not _uv_settings(folder) and not index_variables(folder).keys() & {
        "UV_INDEX_URL",
        "UV_NO_INDEX",
    }


def uv_files(folder: Path) -> list[Path]:
    """uv's configuration files that say something of indexes, the nearest first."""
    files = [f / name for f in (folder, *folder.parents) for name in ("uv.toml", "pyproject.toml")]
    files += [platformdirs.user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")]
    files = [Path(os.environ["UV_CONFIG_FILE"])] if os.environ.get("UV_CONFIG_FILE") else files
    return [f for f in files if os.access(f, os.R_OK) and _UV_SETTING.search(f.read_bytes())]


def _uv_settings(folder: Path) -> list[str]:
    variables = [v for name, v in sorted(os.environ.items()) if v and _UV_VARIABLE.fullmatch(name)]
    return [file.read_bytes().hex() for file in uv_files(folder)] + variables


@functools.cache
def _pip_settings() -> Any:
    try:
        return json.loads(run([sys.executable, "-Pc", _ASK_PIP], variables=os.environ))
    except UnavailableError:
        raise UserError("pip cannot read its settings. 'pip install --help' says why.") from None
