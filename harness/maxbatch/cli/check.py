"""maxbatch check"""

import json
import os
import re
from typing import Any

import click

from maxbatch.environments.pythons import wanted_python
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.format import PRIVATE
from maxbatch.secrecy import KNOWN_TOKEN, looks_secret

# A login or a query in a URL. What follows ".git@" is a commit.
_LOGIN = re.compile(r"://\S*(\?|(?<!\.git)@)")
_FILES = "requirements", "project", "interpreter", "cuda_home", "cudnn_home"


@click.command()
@click.argument("typed", metavar="MATRIX")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(typed: str, as_json: bool) -> None:
    """Validate MATRIX and show its cells. Installs nothing."""
    matrix = load_matrix(find_matrix(typed))
    environments = {name: _settings(spec) for name, spec in matrix.environments.items()}
    if as_json:
        cells = [
            {
                "id": cell.id,
                "environment": cell.environment.name,
                "model": cell.model.name,
                "params": _shown("", cell.model.params),
                "budget_bytes": cell.model.memory and cell.model.memory.size,
            }
            for cell in matrix.cells
        ]
        whole = {"device": matrix.device, "baseline": matrix.baseline, "environments": environments}
        return click.echo(json.dumps({**whole, "cells": cells}, indent=1))
    lines = ["Environments"]
    for name, settings in environments.items():
        settings.update(settings.pop("packages") | settings.pop("env"))
        words = ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
        lines.append(f"  {name}{' (baseline)' if name == matrix.baseline else ''}: {words}")
    lines += [f"The batch of {use} is {place}." for use, place in matrix.batch_places.items()]
    lines.append(f"Cells ({len(matrix.cells)})")
    lines += [f"  {cell.model.name} in {cell.environment.name}" for cell in matrix.cells]
    click.echo("\n".join(lines))


def _shown(name: str, value: Any) -> Any:
    """This is printed for its owner, but perhaps into a CI job's log."""
    if isinstance(value, dict) and not looks_secret(name):
        return {key: _shown(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shown(name, item) for item in value]
    is_passed_in = os.environ.get(name) == str(value)  # by `pass_env`
    has_secret = _LOGIN.search(str(value)) or KNOWN_TOKEN.search(str(value))
    return PRIVATE if is_passed_in or has_secret or looks_secret(name) else value


def _settings(spec: EnvironmentSpec) -> dict[str, Any]:
    pins = {p.name: p.version or _shown("", str(p.source or p.requirement)) for p in spec.pins}
    return {
        "tensorflow": pins.pop("tensorflow", None),
        "keras": pins.pop("keras", None),
        **{name: pins.pop(name) for name in ("torch", "jax") if name in pins},
        **({"commit": spec.checkout.commit} if spec.checkout else {}),
        "python": wanted_python(spec),
        **{key: getattr(spec, key) for key in ("backend", "cuda", "cudnn")},
        **spec.switches,
        "as_of": spec.as_of,
        **{
            key: (path := getattr(spec.at(None) if spec.checkout else spec, key)) and str(path)
            for key in _FILES
        },
        "packages": pins,
        "env": _shown("", spec.variables),
    }
