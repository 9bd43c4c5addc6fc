"""From an environment as a run published it to a request that builds it again."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from maxbatch.environments.commands import UnavailableError
from maxbatch.environments.dependency_file.formats import read_declared
from maxbatch.environments.locked import parse_lock
from maxbatch.errors import UserError
from maxbatch.matrix.refs import find_checkout
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.publish.export import MATRIX_FOLDER
from maxbatch.results.format import Environment, is_withheld


def spec_from_record(
    name: str, record: Environment, matrix: Matrix, today: EnvironmentSpec | None
) -> EnvironmentSpec:
    """Today's values stand in for those that were withheld. Raises UnavailableError."""
    if not record.python:
        raise UnavailableError(f"It was never built: {record.problem}")
    if record.preludes:
        raise UnavailableError("It has a remedy's lines, and so cannot be built from a run.")

    def restore(what: str, stored: str, now: object) -> str:
        if not _needs_today(stored):
            return stored.replace(MATRIX_FOLDER, str(matrix.folder))
        if now is None:
            raise UnavailableError(f"{what} was withheld, and the matrix no longer gives it.")
        return str(now)

    now = today or EnvironmentSpec(name, name)
    homes: dict[str, Any] = {
        key: Path(restore(key, record.cuda[key], getattr(now, key)))
        for key in record.cuda.keys() & {"cuda_home", "cudnn_home"}
    }
    lock = parse_lock(record.lock)
    try:
        checkout = find_checkout(matrix.folder, record.commit) if record.commit else None
    except UserError:
        raise UnavailableError(f"This repository lacks its commit, {record.commit}.") from None
    return EnvironmentSpec(
        name=name,
        family=name,
        lock=tuple(x.line.removesuffix(x.address) + _address(x.address, matrix) for x in lock),
        python=record.python,
        backend=record.framework if record.framework != "tensorflow" else None,
        cuda=record.asked.get("cuda"),
        cudnn=record.asked.get("cudnn"),
        lock_is_users="as_is" in record.asked,
        switches=record.switches,
        variables={
            k: restore(f"${k}", v, now.variables.get(k)) for k, v in record.variables.items()
        },
        checkout=checkout,
        **homes,
    )


def with_packages_of(today: EnvironmentSpec, earlier: EnvironmentSpec) -> EnvironmentSpec:
    """For where today's packages are the same, which also serves those that no index has."""
    kept = {
        key: getattr(earlier, key)
        for key in ("name", "switches", "variables", "backend", "checkout")
    }
    return replace(today, **kept)


def _needs_today(stored: str) -> bool:
    """Runs of 0.2 also have labels such as <cwd> and ~ in place of private folders."""
    return is_withheld(stored) or bool(re.search(rf"(?!{MATRIX_FOLDER})<\w+>|(^|[/:])~", stored))


def _address(stored: str, matrix: Matrix) -> str:
    """A withheld address is found among today's by its last part, and keeps its own commit."""
    if not _needs_today(stored):
        return stored.replace(f"file://{MATRIX_FOLDER}", matrix.folder.resolve().as_uri())
    last, at, commit = stored.rpartition("/")[2].partition("@")
    for spec in matrix.environments.values():
        text = " ".join(read_declared(spec.requirements).lines) if spec.requirements else ""
        for pin in spec.pins:
            source = pin.source.resolve().as_uri() if isinstance(pin.source, Path) else pin.source
            text += f" {source or pin.requirement}"
        if found := re.search(rf"(\S+://\S*/{re.escape(last)})(@[^\s#]*)?([?#]\S*)?(?!\S)", text):
            return f"{found[1]}{at}{commit}{found[3] or ''}"
    raise UnavailableError(f"The address of {last} was withheld, and the matrix no longer has it.")
