"""The releases of a package, from the simple API of the user's indexes."""

import os
import re
import ssl
import tomllib
import urllib.parse
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.indexes import index_variables, uv_files

PYPI = "https://pypi.org/simple"


def list_releases(package: str, folder: Path) -> dict[Version, datetime | None]:
    """Oldest first, each with its date. Yanked ones are left out."""
    import httpx2  # these are slow to load, and only a bisection needs them
    import unearth
    from unearth.fetchers import PyPIClient

    settings = {**os.environ, **index_variables(folder)}
    indexes, links = _sources(folder, settings)
    trusted = ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE") or None)
    found: dict[Version, datetime | None] = {}
    client: Any = PyPIClient(verify=trusted, timeout=60, event_hooks={"response": [_insist]})
    with client:
        for source in [{"find_links": links}, *({"index_urls": [url]} for url in indexes)]:
            if not any(source.values()):
                continue
            finder = unearth.PackageFinder(
                client,
                index_urls=source.get("index_urls", ()),
                find_links=source.get("find_links", ()),
                trusted_hosts=settings.get("UV_INSECURE_HOST", "").split(),
                ignore_compatibility=True,  # a release that will not install is skipped, and named
            )
            try:
                files = list(finder.find_all_packages(package, allow_yanked=False))
            except httpx2.HTTPError as error:
                raise UnavailableError(f"The index did not list {package}: {error}") from None
            _note(found, files)
            # uv stops at the first index that has the name, which keeps a private one private.
            if (
                files
                and "index_urls" in source
                and "unsafe" not in settings.get("UV_INDEX_STRATEGY", "")
            ):
                break
    return dict(sorted(found.items()))


def _insist(response: Any) -> None:
    """unearth would take a failing index for an empty one, and releases would go unmentioned."""
    if response.status_code >= 400 and response.status_code not in (403, 404):
        response.raise_for_status()


def _note(found: dict[Version, datetime | None], files: list[Any]) -> None:
    for file in files:
        try:
            version = Version(Version(file.version).public)
        except InvalidVersion:
            continue
        found[version] = min(
            filter(None, [found.get(version), file.link.upload_time]), default=None
        )


def _sources(folder: Path, settings: dict[str, str]) -> tuple[list[str], list[str]]:
    """The indexes in the order that uv tries them, and the folders or pages of links."""
    extra = [*settings.get("UV_INDEX", "").split(), *settings.get("UV_EXTRA_INDEX_URL", "").split()]
    default = [settings.get("UV_DEFAULT_INDEX"), settings.get("UV_INDEX_URL")]
    links = list(filter(None, settings.get("UV_FIND_LINKS", "").split(",")))
    closed = bool(settings.get("UV_NO_INDEX"))
    for file in uv_files(folder):
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        table = table.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else table
        for part in (table, table.get("pip", {})):
            for index in part.get("index", ()):
                named = f"{index['name']}={index['url']}" if "name" in index else index["url"]
                if not index.get("explicit"):
                    (default if index.get("default") else extra).append(named)
            extra += part.get("extra-index-url", ())
            default.append(part.get("index-url"))
            links += [
                link if "://" in link else str(file.parent / link)
                for link in part.get("find-links", ())
            ]
            closed |= part.get("no-index", False)
    indexes = [] if closed else [*extra, next(filter(None, default), PYPI)]
    return [_address(index, settings) for index in indexes], links


def _address(index: str, settings: dict[str, str]) -> str:
    """An index may be `name=URL`, with its login in variables that bear that name."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", index)
    url = named[2] if named else index
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', named[1].upper())}_" if named else "\0"
    login = [settings.get(prefix + part, "") for part in ("USERNAME", "PASSWORD")]
    if any(login):
        return url.replace(
            "://", f"://{':'.join(urllib.parse.quote(x, safe='') for x in login)}@", 1
        )
    return url if "://" in url else Path(url).absolute().as_uri()
