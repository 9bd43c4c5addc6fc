"""Removes who and where from text that will be published."""

import contextlib
import functools
import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from maxbatch import paths

HIDDEN = "<secret>"
SHORTEST_SECRET = 4

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|api_?key|cookie)(?![a-z])"
    r"|(?<![a-z])(key|pass|pwd|auth|pat|dsn|webhook|private)(?![a-z])",
    re.IGNORECASE,
)
_NOT_SECRET = frozenset({"PWD", "OLDPWD", "SSH_AUTH_SOCK"})
_PLAIN_WORDS = frozenset({"true", "false", "none", "null", "auto"})
# These name nobody, and frameworks' messages use them as plain words.
_NOBODY = frozenset({"", "root", "localhost"})
_PATTERNS = [
    (re.compile(r"(?<=://)[^/\s]*@"), HIDDEN + "@"),
    (re.compile(r"(://[^\s?]{1,2000}\?)[^\s'\"`)#]+"), r"\1" + HIDDEN),
    (re.compile(r"\b(gh[pousr]_|github_pat_|glpat-|hf_|pypi-|sk-|AKIA)[\w-]{16,}"), HIDDEN),
    (re.compile(r"\b(GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]{27}"), "<gpu>"),
    (re.compile(r"(?<![\w.])/(home|Users)/[^/\s'\"]+"), "~"),
]


def looks_secret(name: str) -> bool:
    return name not in _NOT_SECRET and bool(_SECRET_NAME.search(name))


def _people() -> dict[str, str]:
    host = socket.gethostname()
    hosts = [host, host.partition(".")[0], os.environ.get("HOSTNAME", "")]
    users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    names = dict.fromkeys(hosts, "<host>") | dict.fromkeys(users, "<user>")
    return {name: label for name, label in names.items() if name not in _NOBODY}


def _places(folders: Mapping[Path, str]) -> dict[str, str]:
    labels = {
        Path(sys.prefix): "<python>",
        Path.cwd(): "<cwd>",
        paths.PACKAGE: "<maxbatch>",
        paths.MODELS: "<models>",
        paths.cache(): "<cache>",
        **folders,
        Path("~").expanduser(): "~",
    }
    return {
        spelling: label
        for folder, label in labels.items()
        if folder not in (Path("/"), Path("/usr"), Path("/usr/local"))
        for spelling in (
            str(folder),
            str(folder.resolve()),
            folder.as_uri().removeprefix("file://"),
        )
    }


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"


class Scrubber:
    """`folders` maps private folders to labels; `named` adds to the process's own variables."""

    def __init__(
        self, folders: Mapping[Path, str] | None = None, named: Iterable[tuple[str, Any]] = ()
    ) -> None:
        secrets = {
            line.strip()
            for name, value in (*os.environ.items(), *named)
            if looks_secret(name)
            for line in str(value).splitlines()
            if len(line.strip()) >= SHORTEST_SECRET and line.lower() not in _PLAIN_WORDS
        }
        people, places = _people(), _places(folders or {})
        self._folders = {"<cwd>": Path.cwd(), "<cache>": paths.cache(), "~": Path.home()}
        self._folders |= {label: folder for folder, label in (folders or {}).items()}
        self._labels = people | places | dict.fromkeys(secrets, HIDDEN)
        self._known = re.compile(
            rf"{_any_of(secrets)}|(?:{_any_of(places)})(?![\w-])"
            rf"|(?<![^\W_])(?<!<)(?:{_any_of(people)})(?![^\W_])"
        )
        self.text = functools.lru_cache(maxsize=2**16)(self._text)

    def _text(self, text: str) -> str:
        text = self._known.sub(lambda found: self._labels[found[0]], text)
        for pattern, replacement in _PATTERNS:
            text = pattern.sub(replacement, text)
        return text

    def restore(self, text: str) -> str:
        """Put this machine's folders back where their labels stand."""

        def folder(found: re.Match[str]) -> str:
            place = self._folders[found[2]]
            return place.as_uri() if found[1] else str(place)

        return re.sub(
            rf"(?:(file://)|^|(?<=[:= ]))({_any_of(self._folders)})(?=/|:|$)", folder, text
        )

    def value(self, value: Any, name: str = "") -> Any:
        """Scrub any JSON value. `name` is the key that it stands under."""
        if isinstance(value, str):
            return HIDDEN if looks_secret(name) and "." not in name else self.text(value)
        if isinstance(value, dict):
            return {
                self.text(key) if "/" in key else key: self.value(item, key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item, name) for item in value]
        return value

    def lock(self, lock: str) -> str:
        """Only addresses can be private: a user called `jupyter` must not erase that package."""
        return re.sub(r"\S+://.+", lambda address: self.text(address[0]), lock)
