"""Moves some packages of a lock, and holds the rest still as far as requirements allow."""

import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from maxbatch.environments import tensorflow
from maxbatch.environments.locked import LockedPackage
from maxbatch.environments.pythons import find_python
from maxbatch.environments.pytorch import installable
from maxbatch.environments.releases import Index
from maxbatch.environments.resolve import Resolver, line_name
from maxbatch.environments.uv import compile_as_of, uv
from maxbatch.matrix.specs import EnvironmentSpec


def required_by(python: Path) -> dict[str, set[str]]:
    """For each installed package, those that asked for it."""
    found: dict[str, set[str]] = {}
    above: list[str] = []
    tree = uv("pip", "tree", "--python", python)
    for indent, name in re.findall(r"^([│├└─ ]*)([\w.-]+) v\S", tree, re.M):
        above[len(indent) // 4 :] = [name]
        found.setdefault(name, set()).update(above[-2:-1])
    return found


def relock_with_changes(
    resolver: Resolver,
    base: EnvironmentSpec,
    tops: set[str],
    moves: Mapping[str, str | None],
    as_of: datetime | None,
    second_choice: Sequence[str] = (),
    followers: Collection[str] = (),
) -> EnvironmentSpec:
    """`base` has a lock. `moves` gives packages a new requirement, or None to be dropped.

    `followers`, and any that has to move, take their version in `second_choice`, or else the newest
    at `as_of`.
    """
    lock = base.lock or ()
    # Another TensorFlow brings the CUDA that it was tested with.
    new_cuda = resolver.device == "gpu" and not base.lock_is_users and tensorflow.installed(moves)
    stay = [
        each.name if each.version else each.line
        for each in map(LockedPackage.parse, lock)
        if (each.name in tops or each.address)
        and each.name not in moves
        and not (new_cuda and each.name.startswith("nvidia-"))
    ]
    wanted = [*stay, *filter(None, moves.values())]
    if new_cuda:
        wanted = [_with_cuda(line) for line in wanted]
    names = [line_name(line) for line in wanted]
    # A package that asks for `tensorflow` is served by the build that is there.
    excluded = tensorflow.stand_ins(names) + (["tensorflow"] if "tensorflow-cpu" in names else [])
    python = find_python(str(base.python))
    tagged = installable(Index(resolver.folder), [*lock, *wanted])
    options = [line for line in tagged if line.startswith("--")]

    def resolve(preferred: Sequence[str], cutoff: datetime | None) -> tuple[str, ...]:
        pinned = [each for each in map(LockedPackage.parse, preferred) if each.version]
        with tempfile.TemporaryDirectory() as folder:
            # uv keeps to the versions in an existing output file wherever it can.
            output = Path(folder, "lock.txt")
            output.write_text("".join(f"{each.line}\n" for each in pinned))
            return compile_as_of(
                cutoff,
                *("--python", python, "-o", output),
                folder=resolver.folder,
                requirements=[*wanted, *options],
                undated=[each.name for each in pinned] + [line_name(x) for x in wanted if "+" in x],
                excluded=excluded,
            )

    # A date applies only to what has to move: it could shut out a version that is to be held.
    lines = resolve(lock, None)
    if forced := {*map(line_name, set(lines) - set(lock)), *followers} - moves.keys():
        held = [line for line in lock if line_name(line) not in forced]
        lines = resolve([*held, *(x for x in second_choice if line_name(x) in forced)], as_of)
    return replace(base, lock=resolver.with_cuda(base, lines) if new_cuda else lines)


def _with_cuda(line: str) -> str:
    package = LockedPackage.parse(line)
    if package.name not in tensorflow.DISTRIBUTIONS or not package.version:
        return line
    release = "nightly" if "nightly" in package.name else package.version
    return f"{tensorflow.distribution(release, 'gpu')}=={package.version}"
