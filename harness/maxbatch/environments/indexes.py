"""The user's package index settings. uv reads its own; pip's apply where uv has none."""

import configparser
import os
import re
from pathlib import Path

import platformdirs

from maxbatch.errors import UserError

_UV_VARIABLES = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONFIG_FILE",
)
_UV_SETTING = re.compile(
    rb"^\s*(\[\[(tool\.uv\.)?index\]\]|(extra-)?index-url|no-index|find-links)", re.M
)
_PIP_OPTIONS = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-index")


def index_variables(folder: Path) -> dict[str, str]:
    """pip's settings as uv's variables, which keep a password out of the process list."""
    if _uv_settings(folder):
        return {}
    pip = _pip_settings()
    links = [link for link in pip["find-links"].split() if "://" in link or Path(link).exists()]
    variables = {
        "UV_INDEX_URL": pip["index-url"].strip(),
        "UV_EXTRA_INDEX_URL": " ".join(pip["extra-index-url"].split()),
        "UV_FIND_LINKS": ",".join(links),
        "UV_INSECURE_HOST": " ".join(pip["trusted-host"].split()),
        "UV_NO_INDEX": "1" if pip["no-index"].lower() in ("1", "true", "yes", "on") else "",
    }
    if variables["UV_EXTRA_INDEX_URL"]:
        # pip takes the best version from all its indexes, and its users' settings count on that.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
    return {name: value for name, value in variables.items() if value}


def index_identity(folder: Path) -> list[str]:
    """Changes whenever a package's name might come to mean another file."""
    return [*_uv_settings(folder), *index_variables(folder).values()]


def uv_files(folder: Path) -> list[Path]:
    """uv's configuration files that say something of indexes, the nearest first."""
    files = [
        parent / name
        for parent in (folder, *folder.parents)
        for name in ("uv.toml", "pyproject.toml")
    ]
    files += [platformdirs.user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")]
    files = [Path(os.environ["UV_CONFIG_FILE"])] if os.environ.get("UV_CONFIG_FILE") else files
    return [f for f in files if os.access(f, os.R_OK) and _UV_SETTING.search(f.read_bytes())]


def _uv_settings(folder: Path) -> list[str]:
    found = [file.read_bytes().hex() for file in uv_files(folder)]
    return found + [os.environ[name] for name in _UV_VARIABLES if os.environ.get(name)]


def _pip_settings() -> dict[str, str]:
    files = [
        *(
            Path(folder, "pip/pip.conf")
            for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
        ),
        Path("/etc/pip.conf"),
        Path("~/.pip/pip.conf").expanduser(),
        platformdirs.user_config_path("pip") / "pip.conf",
        *map(Path, filter(None, [os.environ.get("PIP_CONFIG_FILE")])),
    ]
    settings: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in files if os.environ.get("PIP_CONFIG_FILE") != os.devnull else []:
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise UserError(f"{file} is not a valid pip configuration.") from None
        for section in filter(parser.has_section, settings):
            settings[section] |= {k.replace("_", "-"): v for k, v in parser.items(section)}
    merged = settings["global"] | settings["install"]
    return {
        option: os.environ.get("PIP_" + option.upper().replace("-", "_"), merged.get(option, ""))
        for option in _PIP_OPTIONS
    }
