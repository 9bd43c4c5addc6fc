"""Writes the standalone script that reproduces a regression."""

import re
import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from maxbatch.report.findings import ComparisonView, SideView
from maxbatch.report.templating import fill
from maxbatch.results.scrub import HIDDEN

FITS, RAN_OUT = "RESULT: fits", "RESULT: out of memory"
FIGURE = re.compile(r"^RESULT: (-?[\d.e+-]+) ", re.M)


@dataclass(frozen=True)
class Setting:
    """What one side needs that its cell does not record."""

    variables: Mapping[str, str]
    command: list[str]


def write_script(
    views: ComparisonView,
    name: str,
    size: int,
    source: str,
    settings: Mapping[str, Setting],
    needs: list[str],
) -> str:
    """`source` is the model's. Every value is written as a Python literal."""
    parties = {"before": views.old, "after": views.new}
    return fill(
        "repro.py",
        name=name,
        cell=views.after,
        metric=views.comparison.metric,
        comments=[
            _comment(f"{views.sentence} This runs {views.after.search} {size} in each."),
            *(_comment(f"It also needs {need}.") for need in needs),
        ],
        setup=_literal("\n".join(_setup(side, party) for side, party in parties.items())),
        source=_literal(source),
        sides={side: _side(party, size, settings[side]) for side, party in parties.items()},
        frameworks={party.environment.framework for party in parties.values()},
        switches={key for party in parties.values() for key in party.environment.switches},
        graph_mode=any(
            party.environment.facts.get("tensorflow", "").startswith("1.")
            for party in parties.values()
        ),
        fits=FITS,
        ran_out=RAN_OUT,
    )


def _comment(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, 98, initial_indent="# ", subsequent_indent="# ")


def _literal(text: str) -> str:
    """Readable where a raw string can hold it."""
    if all(letter.isprintable() or letter in "\n\t" for letter in text):
        for quotes in ("'''", '"""'):
            if quotes not in text and not text.endswith("\\"):
                return f"r{quotes}\n{text.rstrip()}\n{quotes}"
    return (
        "(\n" + "".join(f"    {line!r}\n" for line in text.splitlines(keepends=True)) + "    ''\n)"
    )


def _setup(side: str, party: SideView) -> str:
    environment = party.environment
    lock = [line.partition("  # content")[0] for line in environment.lock.splitlines()]
    words = [
        word for line in lock for word in (line.split(" ", 1) if line[:3] == "-e " else [line])
    ]
    minor = ".".join(environment.python.split(".")[:2])
    lines = [f"uv venv --no-project --python {shlex.quote(minor)} {side}"]
    if words:
        rows = (" ".join(map(shlex.quote, words[i : i + 3])) for i in range(0, len(words), 3))
        lines.append(" \\\n  ".join([f"uv pip install --python {side} --no-deps", *rows]))
    if "nvidia-cuda-nvrtc-cu11" in environment.packages:
        folder = f"{side}/lib/python{minor}/site-packages/nvidia/cuda_nvrtc/lib"
        lines.append(f"ln -s libnvrtc.so.11.2 {shlex.quote(folder)}/libnvrtc.so")
    if conda := shlex.split(environment.cuda.get("conda", "")):
        lines.append(f"micromamba create -y -c conda-forge -p ./{side}/cuda {shlex.join(conda)}")
    return "\n".join(lines)


def _side(party: SideView, size: int, setting: Setting) -> dict[str, Any]:
    cell, environment = party.cell, party.environment
    found: dict[str, Any] = {"framework": environment.framework, **environment.switches}
    found["variables"] = {k: v for k, v in setting.variables.items() if HIDDEN not in v}
    # Its default depends on the processor, and it moves the peak by up to a third.
    if cell.device == "cpu" and (onednn := environment.facts.get("oneDNN")):
        found["variables"].setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(onednn == "on")))
    if cell.command:
        return found | {"command": setting.command}
    return found | {"params": {**cell.params, cell.search: size}}
