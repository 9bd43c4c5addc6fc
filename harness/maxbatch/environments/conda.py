"""Installs from conda-forge, with no outside program."""

from collections.abc import Sequence
from pathlib import Path

from maxbatch import paths
from maxbatch.environments.commands import UnavailableError


def install(specs: Sequence[str], prefix: Path, what: str) -> dict[str, str]:
    """Returns the version of each package. `what` names them in an error."""
    import asyncio  # slow to load, and `check` comes this way

    try:
        return asyncio.run(_install(specs, prefix))
    except Exception as error:  # rattler's errors share no narrower base
        raise UnavailableError(f"conda-forge did not give {what}.", str(error)) from None


async def _install(specs: Sequence[str], prefix: Path) -> dict[str, str]:
    import rattler  # large, and seldom needed

    downloads = paths.cache() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    return {record.name.normalized: str(record.version) for record in records}
