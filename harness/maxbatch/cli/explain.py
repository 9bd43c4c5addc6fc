"""maxbatch explain. Nothing that it imports needs Linux."""

import codecs
import functools
import itertools
import json
from typing import Any, BinaryIO

import click

from maxbatch.errors import UserError
from maxbatch.oom.explain import Explanation, explain
from maxbatch.report import oom_text
from maxbatch.results.format import Allocation, OomDiagnosis
from maxbatch.units import MIB


@click.command()
@click.argument("log", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(log: BinaryIO, as_json: bool) -> None:
    """Say whether LOG shows memory running out, and why. Without LOG, read standard input."""
    if not (first := log.read(MIB)):
        raise UserError(f"{log.name} is empty. Frameworks log to standard error: add 2>&1.")
    chunks = itertools.chain([first], iter(functools.partial(log.read, MIB), b""))
    wide = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    found = explain(codecs.iterdecode(chunks, "utf-16" if wide else "utf-8-sig", "replace"))
    click.echo(json.dumps(_fields(found), indent=1) if as_json else "\n".join(_lines(found)))


def _fields(found: Explanation) -> dict[str, Any]:
    evidence, diagnosis = found.evidence, found.autopsy or OomDiagnosis()
    refused = (evidence and evidence.refused) or Allocation()
    return {
        "verdict": found.verdict,
        "reason": oom_text.cause(diagnosis) if evidence else found.reason,
        "shape": refused.shape,
        "dtype": refused.dtype,
        "allocator": (evidence and evidence.allocator) or None,
        **diagnosis.model_dump(),
        "lines": diagnosis.lines or list(filter(None, [found.line])),
    }


def _lines(found: Explanation) -> list[str]:
    quoted = ["", f"  {found.line}".encode("ascii", "replace").decode()] if found.line else []
    if not (found.evidence and found.autopsy):
        return [f"{found.verdict}: {found.reason}", *quoted]
    diagnosis, memory = found.autopsy, "Main" if found.evidence.in_main_memory else "The device's"
    lines = [f"oom: {memory} memory ran out.", oom_text.request(found.evidence.refused, diagnosis)]
    lines.append(oom_text.cause(diagnosis))
    if groups := [f"  {oom_text.group(each)}" for each in diagnosis.largest]:
        lines += ["", "Largest groups of chunks:", *groups]
    if diagnosis.map:
        lines += ["", f"The pool ({oom_text.MAP_LEGEND}):", f"  {diagnosis.map}"]
    return lines + quoted
