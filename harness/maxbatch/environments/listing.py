"""The releases of a package, from the simple API of the user's indexes."""

import contextlib
import os
import re
import ssl
import sys
import tomllib
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import index_variables, uv_files
from maxbatch.environments.uv import compile_as_of


def list_releases(package: str, folder: Path) -> dict[Version, datetime | None]:
    """Oldest first, each with its date. Yanked ones are left out."""
    import unearth  # it is slow to load, and only a bisection needs it
    from unearth.fetchers import PyPIClient

    settings = {**os.environ, **index_variables(folder)}
    indexes, links = _sources(folder)
    trusted = ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE") or None)
    found: dict[Version, datetime | None] = {}
    client: Any = PyPIClient(verify=trusted, timeout=60, event_hooks={"response": [_insist]})
    with client:
        for urls, pages in [([], links)] * bool(links) + [([url], []) for url in indexes]:
            finder = unearth.PackageFinder(
                client,
                index_urls=urls,
                find_links=pages,
                trusted_hosts=settings.get("UV_INSECURE_HOST", "").split(),
                ignore_compatibility=True,  # a release that will not install is skipped, and named
            )
            try:
                files = list(finder.find_all_packages(package, allow_yanked=False))
            except Exception as error:  # its type depends on the HTTP client that unearth uses
                raise UnavailableError(f"The index did not list {package}.", str(error)) from None
            for file in files:
                with contextlib.suppress(InvalidVersion):
                    version = Version(Version(str(file.version)).public)
                    dates = filter(None, [found.get(version), file.link.upload_time])
                    found[version] = min(dates, default=None)
            # uv stops at the first index that has the name, which keeps a private one private.
            if files and urls and "unsafe" not in settings.get("UV_INDEX_STRATEGY", ""):
                break
    return dict(sorted(found.items()))


def _insist(response: Any) -> None:
    """unearth would take a failing index for an empty one, and releases would go unmentioned."""
    if response.status_code >= 400 and response.status_code not in (403, 404):
        response.raise_for_status()


def _sources(folder: Path) -> tuple[list[str], list[str]]:
    """uv's indexes, in the order that it tries them, and its folders or pages of links."""
    flags = "--emit-index-url", "--emit-find-links", f"--python={sys.executable}"
    found: dict[str, list[str]] = {"--extra-index-url": [], "--index-url": [], "--find-links": []}
    for line in compile_as_of(None, *flags, folder=folder, requirements=[]):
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
