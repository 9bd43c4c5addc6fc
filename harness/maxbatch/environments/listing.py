"""The releases of a package, from the simple API of the user's indexes."""

import contextlib
import logging
import os
import re
import ssl
import sys
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import index_variables, uv_files
from maxbatch.environments.uv import compile_as_of

_NAMES_AN_INDEX = re.compile(r"-[if]\b|--((extra-)?index-url|find-links|no-index)")


class Listing:
    """`options` are lines of a requirements file, which may name more indexes."""

    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        from unearth.fetchers import PyPIClient  # it is slow to load, and many runs list nothing

        # It would print the address of each index that lacks a package.
        logging.getLogger("unearth").setLevel(logging.ERROR)
        self._settings = {**os.environ, **index_variables(folder)}
        self._indexes, self._links = _sources(folder, options)
        trusted = ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE") or None)
        hooks = {"response": [_insist]}
        # uv takes an index over plain HTTP, which unearth would pass over without a word.
        plain = [urlsplit(url) for url in (*self._indexes, *self._links) if url.startswith("http:")]
        hosts = self._settings.get("UV_INSECURE_HOST", "").split()
        hosts += [f"{url.hostname}:{url.port or 80}" for url in plain]
        self._client: Any = PyPIClient(
            trusted_hosts=hosts, verify=trusted, timeout=60, event_hooks=hooks
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def files(self, package: str) -> dict[str, list[Any]]:
        """unearth's links to them, by version."""
        found: dict[str, list[Any]] = defaultdict(list)
        package = canonicalize_name(package)
        for place in self._links:
            self._add(found, package, place)
        for index in self._indexes:
            has_it = self._add(found, package, f"{index.rstrip('/')}/{package}/")
            # uv stops at the first index that has the name, which keeps a private one private.
            if has_it and "unsafe" not in self._settings.get("UV_INDEX_STRATEGY", ""):
                break
        return dict(found)

    def _add(self, found: dict[str, list[Any]], package: str, place: str) -> bool:
        from unearth import Link
        from unearth.collector import collect_links_from_location

        try:
            page = Link(place)
            links = list(collect_links_from_location(self._client, page, place in self._links))
        except Exception as error:  # its type depends on the HTTP client that unearth uses
            raise UnavailableError(f"The index did not list {package}.", str(error)) from None
        has_it = False
        for link in links:
            with contextlib.suppress(ValueError):
                parse = parse_wheel_filename if link.is_wheel else parse_sdist_filename
                name, version, *_ = parse(link.filename)
                if name == package:
                    has_it = True
                    found[str(version)].append(link)
        return has_it


def list_releases(package: str, folder: Path) -> dict[Version, datetime | None]:
    """Oldest first, each with its date. Yanked ones are left out."""
    found: dict[Version, datetime | None] = {}
    with Listing(folder) as listing:
        for typed, links in listing.files(package).items():
            version = Version(Version(typed).public)
            for link in (link for link in links if not link.is_yanked):
                dates = filter(None, [found.get(version), link.upload_time])
                found[version] = min(dates, default=None)
    return dict(sorted(found.items()))


def _insist(response: Any) -> None:
    """unearth would take a failing index for an empty one, and releases would go unmentioned."""
    if response.status_code >= 400 and response.status_code not in (403, 404):
        response.raise_for_status()


def _sources(folder: Path, options: Sequence[str]) -> tuple[list[str], list[str]]:
    """uv's indexes, in the order that it tries them, and its folders or pages of links."""
    flags = "--emit-index-url", "--emit-find-links", f"--python={sys.executable}"
    found: dict[str, list[str]] = {"--extra-index-url": [], "--index-url": [], "--find-links": []}
    for line in compile_as_of(
        None, *flags, folder=folder, requirements=[x for x in options if _NAMES_AN_INDEX.match(x)]
    ):
        option, _, place = line.partition(" ")
        # uv repeats a relative path as it was written, which may have been in a file further up.
        paths = [base / place for base in (folder, *(file.parent for file in uv_files(folder)))]
        on_disk = (path.absolute().as_uri() for path in paths if os.access(path, os.F_OK))
        found[option].append(next(on_disk, place))
    indexes = [*found["--extra-index-url"], *found["--index-url"]]
    return [_with_login(url, folder) for url in indexes], found["--find-links"]


def _with_login(url: str, folder: Path) -> str:
    """An index that has a name may have its login in variables that bear that name."""
    listed = " ".join(os.environ.get(name, "") for name in ("UV_INDEX", "UV_DEFAULT_INDEX"))
    named = re.findall(r"([\w.-]+)=(\S+)", listed)
    for file in uv_files(folder):
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        table = table.get("tool", {}).get("uv", table)
        indexes = [*table.get("index", ()), *table.get("pip", {}).get("index", ())]
        named += [(index["name"], index["url"]) for index in indexes if "name" in index]
    for name in (name for name, address in named if address.rstrip("/") == url.rstrip("/")):
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_"
        login = [quote(os.environ.get(prefix + part, ""), "") for part in ("USERNAME", "PASSWORD")]
        if any(login):
            return url.replace("://", f"://{':'.join(login)}@", 1)
    return url
