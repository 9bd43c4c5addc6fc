"""A clone of maxbatch's own, and the first-parent history in it."""

import contextlib
import shutil
from pathlib import Path

from maxbatch import paths
from maxbatch.environments.commands import UnavailableError, run
from maxbatch.errors import UserError
from maxbatch.locks import lock
from maxbatch.matrix.refs import git_variables
from maxbatch.results.digest import private_digest

_REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/upstream"


class Clone:
    def __init__(self, url: str, package: str) -> None:
        url, self._package = url.removeprefix("git+"), package
        local = Path(url).expanduser()
        self.url = str(local.resolve()) if local.exists() else url
        self._folder = paths.cache() / "clones" / private_digest(self.url)
        with lock(self._folder.with_suffix(".lock")):
            try:
                self._folder.mkdir(exist_ok=True)
                self._git("init", "--quiet", "--bare")
                # The address is never written into the clone, since it may hold a password.
                self._git("fetch", "-q", "--prune", "--no-write-fetch-head", "--", self.url, *_REFS)
                self._git("symbolic-ref", "HEAD", "refs/upstream")
            except UnavailableError as error:
                reason = error.detail.replace(self.url, "it")  # the address may hold a password
                raise UserError(f"--git: cannot fetch the repository: {reason}") from None

    def find(self, name: str) -> str | None:
        """The commit of a ref, or of a version's tag."""
        prefixes = "v", "", f"{self._package}-", f"{self._package}-v"
        for ref in (*(f"refs/tags/{prefix}{name}" for prefix in prefixes), name):
            with contextlib.suppress(UnavailableError):
                return self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return None

    def commit(self, name: str) -> str:
        if commit := self.find(name):
            return commit
        raise UserError(f"'{name}' is neither a release on the index nor a commit or tag in --git.")

    def between(self, old: str, new: str) -> list[str]:
        """From `old` to `new`, both included, whichever was made first."""
        if forward := self._git("rev-list", "--first-parent", "--reverse", f"{old}..{new}"):
            return [old, *forward.split()]
        return [*self._git("rev-list", "--first-parent", f"{new}..{old}").split(), new]

    def newer(self, one: str, other: str) -> str:
        return other if self._git("rev-list", "-1", f"{one}..{other}") else one

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--format=%s", commit)

    def requirement(self, commit: str) -> str:
        return f"{self._package} @ git+{self._folder.as_uri()}@{commit}"

    def link(self, commit: str) -> str:
        hosted = self.url.startswith(("https://github.com/", "https://gitlab.com/"))
        return f"{self.url.rstrip('/').removesuffix('.git')}/commit/{commit}" if hosted else ""

    def _git(self, *arguments: str) -> str:
        return run(["git", *arguments], variables=git_variables(), folder=self._folder).strip()


def forget_clones() -> None:
    shutil.rmtree(paths.cache() / "clones", ignore_errors=True)
