"""Installs from conda-forge, with no outside program."""

from collections.abc import Sequence
from pathlib import Path

from maxbatch import paths
from maxbatch.environments.commands import UnavailableError


def install(specs: Sequence[str], prefix: Path, what: str) -> dict[str, str]:
    """Returns the version of each package. `what` names them in an error."""
    import asyncio  # these two are slow to load, and `check` comes this way

    import rattler

    downloads = paths.cache() / "conda"
    try:
        gateway = rattler.Gateway(cache_dir=downloads / "index")
        machine = rattler.VirtualPackage.detect()
        solving = rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
        records = asyncio.run(solving)
        packages = downloads / "packages"
        asyncio.run(rattler.install(records, prefix, cache_dir=packages, show_progress=False))
    except Exception as error:  # rattler's errors share no narrower base
        raise UnavailableError(f"conda-forge did not give {what}.", str(error)) from None
    return {record.name.normalized: str(record.version) for record in records}
