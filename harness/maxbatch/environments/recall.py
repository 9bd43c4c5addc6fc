"""From an environment as a run recorded it to a request that builds it again."""

from collections.abc import Mapping
from pathlib import Path

from maxbatch.environments.commands import UnavailableError
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import Environment
from maxbatch.results.scrub import HIDDEN, Scrubber


def recall(
    name: str, record: Environment, scrubber: Scrubber, now: Mapping[str, str]
) -> EnvironmentSpec:
    """`now` holds today's variables, which stand in for values that were too private to store."""
    if not record.python:
        raise UnavailableError(f"It was never built: {record.problem}")
    variables = {}
    for key, stored in record.variables.items():
        same = key in now and scrubber.value(now[key], key) == stored
        variables[key] = now[key] if same else _restore(f"${key}", stored, scrubber)
    homes = {
        key: Path(_restore(key, record.cuda[key], scrubber))
        for key in ("cuda_home", "cudnn_home")
        if key in record.cuda
    }
    lines = [line.partition("  # content")[0] for line in record.lock.splitlines()]
    return EnvironmentSpec(
        name=name,
        family=name,
        lock=tuple(_restore("a package's address", line, scrubber) for line in lines),
        python=record.python,
        backend=record.framework if record.framework != "tensorflow" else None,
        cuda=record.asked.get("cuda"),
        cudnn=record.asked.get("cudnn"),
        cuda_home=homes.get("cuda_home"),
        cudnn_home=homes.get("cudnn_home"),
        lock_is_users="as_is" in record.asked,
        switches=record.switches,
        variables=variables,
    )


def _restore(what: str, text: str, scrubber: Scrubber) -> str:
    if HIDDEN in text:
        raise UnavailableError(f"The run left out a secret in {what}, so it cannot be built again.")
    return scrubber.restore(text)
