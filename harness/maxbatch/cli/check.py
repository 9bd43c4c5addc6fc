"""maxbatch check"""

import json
import re
from typing import Any

import click

from maxbatch.environments.pythons import wanted_python
from maxbatch.matrix.load import find_matrix, load_matrix
from maxbatch.matrix.specs import EnvironmentSpec, Matrix
from maxbatch.results.format import PRIVATE
from maxbatch.secrecy import looks_secret


@click.command()
@click.argument("matrix")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(matrix: str, as_json: bool) -> None:
    """Validate MATRIX and show its cells. Installs nothing."""
    described = _describe(load_matrix(find_matrix(matrix)))
    if as_json:
        click.echo(json.dumps(described, indent=1))
        return
    lines = ["Environments"]
    for name, settings in described["environments"].items():
        baseline = " (baseline)" if name == described["baseline"] else ""
        lines.append(f"  {name}{baseline}: {_settings(settings)}")
    lines.append(f"Cells ({len(described['cells'])})")
    lines += [f"  {cell['model']} in {cell['environment']}" for cell in described["cells"]]
    click.echo("\n".join(lines))


def _settings(settings: dict[str, Any]) -> str:
    flat = {**settings, **settings["packages"], **settings["env"], "packages": None, "env": None}
    return ", ".join(f"{key} {value}" for key, value in flat.items() if value is not None)


def _shown(name: str, value: object) -> str:
    """This is printed for its owner, but perhaps into a CI job's log."""
    has_login = re.search(r"://\S*[@?]", str(value).removeprefix("git+").partition(".git@")[0])
    return PRIVATE if looks_secret(name) or has_login else str(value)


def _describe(matrix: Matrix) -> dict[str, Any]:
    return {
        "device": matrix.device,
        "baseline": matrix.baseline,
        "environments": {name: _environment(spec) for name, spec in matrix.environments.items()},
        "cells": [
            {
                "id": cell.id,
                "environment": cell.environment.name,
                "model": cell.model.name,
                "params": cell.model.params,
                "budget_bytes": cell.model.memory and cell.model.memory.size,
            }
            for cell in matrix.cells
        ],
    }


def _environment(spec: EnvironmentSpec) -> dict[str, Any]:
    pins = {
        pin.name: pin.version or _shown(pin.name, pin.source or pin.requirement)
        for pin in spec.pins
    }
    files = {
        "requirements": spec.requirements,
        "project": spec.project,
        "interpreter": spec.interpreter,
        "cuda_home": spec.cuda_home,
        "cudnn_home": spec.cudnn_home,
    }
    return {
        "tensorflow": pins.pop("tensorflow", None),
        "keras": pins.pop("keras", None),
        "python": wanted_python(spec),
        "backend": spec.backend,
        "cuda": spec.cuda,
        "cudnn": spec.cudnn,
        **spec.switches,
        "as_of": spec.as_of,
        **{key: path and str(path) for key, path in files.items()},
        "packages": pins,
        "env": {name: _shown(name, value) for name, value in spec.variables.items()},
    }
