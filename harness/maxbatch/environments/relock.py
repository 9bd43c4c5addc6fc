"""Moves some packages of a lock, and holds the rest still as far as requirements allow."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from maxbatch.environments import tensorflow
from maxbatch.environments.pythons import find_python
from maxbatch.environments.resolve import Resolver, line_name, stand_ins, versions
from maxbatch.environments.uv import compile_as_of, uv
from maxbatch.matrix.specs import EnvironmentSpec


def top_packages(python: Path) -> set[str]:
    """Those that no other package asked for."""
    return {
        line.split()[0]
        for line in uv("pip", "tree", "--depth=0", "--python", python).splitlines()
        if line.strip()
    }


def relock_with_changes(
    resolver: Resolver,
    base: EnvironmentSpec,
    tops: set[str],
    moves: Mapping[str, str | None],
    as_of: datetime | None,
    second_choice: Sequence[str] = (),
) -> EnvironmentSpec:
    """`base` has a lock. `moves` gives packages a new requirement, or None to be dropped.

    A package that has to move takes its version in `second_choice`, or else the newest at `as_of`.
    """
    lock = base.lock or ()
    # Another TensorFlow brings the CUDA that it was tested with.
    new_cuda = (
        resolver.device == "gpu" and not base.lock_is_users and bool(tensorflow.installed(moves))
    )
    stay = [
        line_name(line) if "==" in line and " @ " not in line else line
        for line in lock
        if (line_name(line) in tops or " @ " in line or line.startswith("-e "))
        and line_name(line) not in moves
        and not (new_cuda and line.startswith("nvidia-"))
    ]
    wanted = [*stay, *filter(None, moves.values())]
    if new_cuda:
        wanted = [_with_cuda(line) for line in wanted]
    names = [line_name(line) for line in wanted]
    # A package that asks for `tensorflow` is served by the build that is there.
    excluded = [*stand_ins(names), *(["tensorflow"] if "tensorflow-cpu" in names else [])]
    with tempfile.TemporaryDirectory() as folder:
        # uv keeps to the versions in an existing output file wherever it can.
        output, excludes = Path(folder, "lock.txt"), Path(folder, "excludes.txt")
        excludes.write_text("\n".join(excluded))
        arguments: list[str | Path] = [
            "--python",
            find_python(str(base.python)),
            "--no-annotate",
            f"--excludes={excludes}",
        ]

        def resolve(preferred: Sequence[str], cutoff: datetime | None) -> tuple[str, ...]:
            output.write_text("".join(f"{line}\n" for line in preferred if "==" in line))
            answer = compile_as_of(
                cutoff,
                *arguments,
                *("-o", output),
                folder=resolver.folder,
                requirements=wanted,
                undated=map(line_name, filter(lambda line: "==" in line, preferred)),
            )
            return tuple(line for line in answer.splitlines() if line and not line.startswith("#"))

        # A date applies only to what has to move: it could shut out a version that is to be held.
        lines = resolve(lock, None)
        if forced := {line_name(line) for line in set(lines) - set(lock)} - moves.keys():
            held = [line for line in lock if line_name(line) not in forced]
            lines = resolve([*held, *(x for x in second_choice if line_name(x) in forced)], as_of)
    return replace(base, lock=resolver.with_cuda(base, lines) if new_cuda else lines)


def _with_cuda(line: str) -> str:
    name = line_name(line)
    version = versions([line])[name]
    if name not in tensorflow.DISTRIBUTIONS or not version:
        return line
    return (
        f"{tensorflow.distribution('nightly' if 'nightly' in name else version, 'gpu')}=={version}"
    )
