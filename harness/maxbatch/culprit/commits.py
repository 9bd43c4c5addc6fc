"""Narrows a change between two refs of the user's own repository to one commit."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from maxbatch.culprit.comparer import SHORT, ComparedPair, EnvironmentComparer, Found
from maxbatch.culprit.version_range import ConfirmedChange, confirmed_changes
from maxbatch.errors import UserError
from maxbatch.matrix.refs import Checkout, git, tree_of
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.differences import once_each
from maxbatch.results.format import Change

UNCOMMITTED = "working tree"


class OwnCommits:
    """`like` is the environment that each commit is to have, with its own dependency files."""

    def __init__(self, comparer: EnvironmentComparer, like: EnvironmentSpec) -> None:
        self._comparer, self._like = comparer, like
        self._tree: Path = tree_of(comparer.pool.matrix.folder)

    def _git(self, *arguments: str) -> str:
        return git(self._tree, *arguments)

    def _at(self, label: str) -> EnvironmentSpec:
        checkout = Checkout(self._tree, self._git("rev-parse", label)).lay_out()
        return replace(self._like.at(checkout), name=label, family=label)

    def _path(self, old: str, new: str) -> list[str]:
        """By first parents: back from `old` to where the two parted, and on to `new`."""
        lines = [self._git("rev-list", "--first-parent", end).split() for end in (old, new)]
        shared = set(lines[0]) & set(lines[1])
        if not shared:
            raise UserError(
                "The two refs have no commit in common. In a shallow clone, fetch more."
            )
        back, forward = ([each for each in line if each not in shared] for line in lines)
        return [each[:SHORT] for each in (*lines[0][: len(back) + 1], *reversed(forward))]

    def narrow(self, whole: ComparedPair) -> Iterator[Found]:
        ends = [
            end.checkout.commit if end.checkout else "HEAD" for end in (whole.before, whole.after)
        ]
        labels = self._path(*ends)
        # An untracked file is on both sides, so only a tracked one can differ.
        if self._git("status", "--porcelain", "--untracked-files=no"):
            labels[:0] = [] if whole.before.checkout else [UNCOMMITTED]
            labels += [] if whole.after.checkout else [UNCOMMITTED]
        if len(labels) > 1:
            yield from map(self._found, self._steps("Commits", labels, whole))

    def _steps(
        self, title: str, labels: list[str], whole: ComparedPair
    ) -> Iterator[ConfirmedChange]:
        """A merge is followed into the branch that it brought, as a pull request's check needs."""
        for step, pair in confirmed_changes(self._comparer, title, labels, whole, self._at):
            is_commit = UNCOMMITTED not in (step.old, step.new) and not step.skipped
            parents = self._git("rev-parse", f"{step.new}^@").split() if is_commit else []
            inner = []
            if len(parents) > 1 and parents[0].startswith(step.old) and step.new not in title:
                branch = [*self._path(step.old, parents[1]), step.new]
                found = self._steps(f"Commits that {step.new} merged", branch, pair)
                inner = [each for each in found if each.pair.verdict is pair.verdict]
            yield from inner or [ConfirmedChange(step, pair)]

    def _found(self, confirmed: ConfirmedChange) -> Found:
        step, pair = confirmed
        change = Change(kind="code", name="commit", before=step.old, after=step.new)
        moved = [each for each in once_each(pair.differences) if each.kind != "code"]
        found = self._comparer.found(pair, [change], moved)
        culprit, found.culprit.skipped = found.culprit, list(step.skipped)
        if UNCOMMITTED in (step.old, step.new):
            culprit.notes.append("It lies in changes that are not committed.")
        elif not step.skipped:
            is_forward = self._git("rev-list", "-1", f"{step.old}..{step.new}")
            culprit.commit = self._git("rev-parse", step.new if is_forward else step.old)
            culprit.subject = self._git(
                "log", "-1", "--no-show-signature", "--format=%s", culprit.commit
            )
            if not is_forward:
                culprit.notes.append("That commit is one that the --to end lacks.")
            self._comparer.say_subject(culprit.commit, culprit.subject)
        return found
