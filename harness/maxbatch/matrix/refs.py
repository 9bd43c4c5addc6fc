"""The user's repository as a git ref has it, laid out in the cache. Their own is only read."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from maxbatch import paths
from maxbatch.errors import UserError, suggest
from maxbatch.locks import lock
from maxbatch.results.digest import digest

WORKING_TREE = "."
# A hook or a CI job may have aimed git at some other repository.
_AIMED = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"
# Each of these would write beside the user's index, or leave files out of ours.
_SETTINGS = "core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=false"
# Building a package writes these, which must not reach the working tree through a link.
_BUILT = re.compile(r"__pycache__|.*\.egg-info|.*\.pyc|build|dist")


def git_variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _AIMED}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


def git(folder: Path, *arguments: str, **variables: str) -> str:
    settings = [word for each in _SETTINGS for word in ("-c", each)]
    command = ["git", *settings, "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, env=git_variables() | variables, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise UserError("a ref needs git, which is not installed.") from None
    if done.returncode:
        raise UserError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def tree_of(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    except UserError as error:
        raise UserError(
            f"a ref needs the matrix or the model in a git repository. {error}"
        ) from None


def checkouts_folder() -> Path:
    return paths.cache().resolve() / "checkouts"


@dataclass(frozen=True)
class Checkout:
    tree: Path  # the top of the user's working tree
    commit: str

    @property
    def root(self) -> Path:
        return checkouts_folder() / digest(self.tree, self.commit) / self.tree.name

    def place(self, path: Path) -> Path:
        """Of a path of the working tree. One outside it stays as it is."""
        real = Path(os.path.normpath(path))
        outer = next((each for each in (real, *real.parents) if each.resolve() == self.tree), None)
        return self.root / real.relative_to(outer) if outer else path

    def origin(self, path: Path) -> Path:
        return self.tree / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def with_addresses(self, lock: str) -> str:
        """A stored lock names the working tree's packages, wherever their checkout lay."""
        return re.sub(rf"{re.escape(self.tree.as_uri())}(?![^/\s\[])", self.root.as_uri(), lock)

    def lay_out(self) -> "Checkout":
        """What git does not track, such as data, is there too, as links."""
        record = self.root.parent / "links.json"
        with lock(self.root.parent.with_suffix(".lock")):
            if not (record.exists() and self.root.exists()):
                shutil.rmtree(self.root.parent, ignore_errors=True)
                _write_files(self.tree, self.commit, self.root)
                record.write_text("[]")
            listed = git(self.tree, "ls-files", "--others", "--directory", "-z").split("\0")
            wanted = {Path(n) for n in listed if n and not _BUILT.fullmatch(Path(n).name)}
            had = set(map(Path, json.loads(record.read_bytes())))
            for place in filter(Path.is_symlink, (self.root / name for name in had - wanted)):
                place.unlink()
            linked = (had & wanted) | set(self._link(wanted - had))
            record.write_text(json.dumps(sorted(map(str, linked))))
        return self

    def _link(self, names: set[Path]) -> Iterator[Path]:
        for name in names:
            place = self.root / name
            if not os.path.lexists(place) and place.parent.resolve().is_relative_to(self.root):
                with contextlib.suppress(FileExistsError, NotADirectoryError):
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.symlink_to(self.tree / name)
                    yield name


def _write_files(tree: Path, commit: str, root: Path) -> None:
    """Not by `git archive`, which leaves out whatever is marked export-ignore."""
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git(tree, "read-tree", commit, **index)
        git(tree, "checkout-index", "--all", f"--prefix={root}/", **index)
        entries = git(tree, "ls-files", "--stage", "-z", **index)
    for inner, name in re.findall(r"(?:^|\0)160000 (\w+) \d\t([^\0]+)", entries):
        if (tree / name / ".git").exists():
            _write_files(tree / name, inner, root / name)


def find_checkout(folder: Path, ref: str) -> Checkout | None:
    """None for the working tree. In CI a branch is often there only as the remote's."""
    if ref == WORKING_TREE:
        return None
    tree = tree_of(folder)
    for name in (ref, f"origin/{ref}"):
        try:
            commit = git(tree, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except UserError:
            continue
        return Checkout(tree, commit).lay_out()
    known = git(tree, "for-each-ref", "--format=%(refname:short)").split()
    is_shallow = git(tree, "rev-parse", "--is-shallow-repository") == "true"
    hint = "This clone is shallow, so fetch it first." if is_shallow else suggest(ref, known)
    raise UserError(f"git knows no ref '{ref}'. {hint}")


def prune_checkouts(unused_since: float) -> None:
    for record in checkouts_folder().glob("*/links.json"):
        if record.stat().st_mtime <= unused_since:
            shutil.rmtree(record.parent, ignore_errors=True)
