"""A clone of maxbatch's own, and the first-parent history in it."""

import contextlib
import os
import shutil
from pathlib import Path

from maxbatch import paths
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.results.digest import private_digest


def _git(*arguments: str | Path, folder: Path | None = None) -> str:
    # A hook or a CI job may have aimed git at some other repository.
    aimed = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in aimed}
    return run(
        ["git", *arguments], variables=variables | {"GIT_TERMINAL_PROMPT": "0"}, folder=folder
    )


class Clone:
    def __init__(self, url: str, package: str) -> None:
        url, self._package = url.removeprefix("git+"), package
        local = Path(url).expanduser()
        self.url = str(local.resolve()) if local.exists() else url
        self._folder = paths.cache() / "clones" / private_digest(self.url)
        with lock(self._folder.with_suffix(".lock")):
            try:
                if not (self._folder / "HEAD").exists():
                    _git("init", "--quiet", "--bare", self._folder)
                # The address is never written into the clone, since it may hold a password.
                refs = (
                    "+refs/heads/*:refs/heads/*",
                    "+refs/tags/*:refs/tags/*",
                    "+HEAD:refs/upstream",
                )
                _git(
                    "fetch",
                    "--quiet",
                    "--prune",
                    "--no-write-fetch-head",
                    "--",
                    self.url,
                    *refs,
                    folder=self._folder,
                )
                _git("symbolic-ref", "HEAD", "refs/upstream", folder=self._folder)
            except UnavailableError as error:
                reason = error.detail.replace(self.url, "it")  # the address may hold a password
                raise UserError(f"--git: cannot fetch the repository: {reason}") from None

    def find(self, name: str) -> str | None:
        """The commit of a ref, or of a version's tag."""
        tags = (
            f"refs/tags/{prefix}{name}"
            for prefix in ("v", "", f"{self._package}-", f"{self._package}-v")
        )
        for ref in (*tags, name):
            with contextlib.suppress(UnavailableError):
                return self._ask(
                    "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
                ).strip()
        return None

    def between(self, near: str, far: str) -> list[str]:
        """From `near` to `far`, both included, whichever is the older."""
        if forward := self._ask(
            "rev-list", "--first-parent", "--reverse", f"{near}..{far}"
        ).split():
            return [near, *forward]
        return [*self._ask("rev-list", "--first-parent", f"{far}..{near}").split(), far]

    def newer(self, one: str, other: str) -> str:
        return other if self._ask("rev-list", "-1", f"{one}..{other}") else one

    def subject(self, commit: str) -> str:
        return self._ask("log", "-1", "--format=%s", commit).strip()

    def requirement(self, commit: str) -> str:
        return f"{self._package} @ git+{self._folder.as_uri()}@{commit}"

    def link(self, commit: str) -> str:
        hosted = self.url.startswith(("https://github.com/", "https://gitlab.com/"))
        return f"{self.url.rstrip('/').removesuffix('.git')}/commit/{commit}" if hosted else ""

    def _ask(self, *arguments: str) -> str:
        return _git(*arguments, folder=self._folder)


def forget_clones() -> None:
    shutil.rmtree(paths.cache() / "clones", ignore_errors=True)
