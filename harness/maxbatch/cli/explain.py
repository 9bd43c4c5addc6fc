"""maxbatch explain. Nothing that it imports needs Linux."""

import codecs
import functools
import itertools
import json
import shutil
import sys
import textwrap
from typing import Any, BinaryIO

import click

from maxbatch.errors import UserError
from maxbatch.oom.explain import Explanation, explain
from maxbatch.report import oom_text
from maxbatch.results.format import Allocation, OomDiagnosis
from maxbatch.units import MIB

WIDEST = 100


@click.command()
@click.argument("log", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(log: BinaryIO, as_json: bool) -> None:
    """Say whether memory ran out in LOG, why, and what to try. Without LOG, read standard input."""
    if not (first := log.read(MIB)):
        raise UserError(f"{log.name} is empty. Frameworks log to standard error: add 2>&1.")
    chunks = itertools.chain([first], iter(functools.partial(log.read, MIB), b""))
    wide = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    found = explain(codecs.iterdecode(chunks, "utf-16" if wide else "utf-8-sig", "replace"))
    click.echo(
        json.dumps(_fields(found), indent=1) if as_json else "\n".join(map(_fold, _lines(found)))
    )


def _fields(found: Explanation) -> dict[str, Any]:
    evidence, diagnosis = found.evidence, found.autopsy or OomDiagnosis()
    refused = (evidence and evidence.refused) or Allocation()
    return {
        "verdict": found.verdict,
        "reason": _reason(found),
        "shape": refused.shape,
        "dtype": refused.dtype,
        "allocator": (evidence and evidence.allocator) or None,
        **diagnosis.model_dump(),
        "lines": diagnosis.lines or list(filter(None, [found.line])),
        "memory": evidence and ("main" if evidence.in_main_memory else "device"),
        "kind": found.advice.kind,
        "program_bytes": found.figures.get("program_bytes"),
        "process_bytes": found.figures.get("process_bytes"),
        "notes": found.notes,
        "smaller_batch_helps": found.advice.batch_helps,
        "smaller_batch": found.advice.batch,
        "try": found.advice.steps,
    }


def _reason(found: Explanation) -> str:
    diagnosis, says = found.autopsy, found.advice.says
    if not diagnosis:
        return found.reason
    size, limit = diagnosis.requested_bytes or 0, diagnosis.limit_bytes
    has_figures = diagnosis.in_use_bytes or (limit and size > limit)
    return says if says and not has_figures else f"{oom_text.cause(diagnosis)} {says}".strip()


def _lines(found: Explanation) -> list[str]:
    if (evidence := found.evidence) and (diagnosis := found.autopsy):
        memory = "Main" if evidence.in_main_memory else "The device's"
        lines = [f"oom: {memory} memory ran out.", ""]
        if diagnosis.requested_bytes or evidence.refused or diagnosis.op or diagnosis.during:
            lines.append(oom_text.request(evidence.refused, diagnosis))
        lines += [_reason(found), *found.notes]
        if groups := [f"  {oom_text.group(each)}" for each in diagnosis.largest]:
            lines += ["", "What held the most, as count x size:", *groups]
        if diagnosis.map:
            lines += ["", f"The pool ({oom_text.MAP_LEGEND}):", f"  {diagnosis.map}"]
    else:
        lines = [f"{found.verdict}: {found.reason}", *found.notes]
    if found.line:
        lines += ["", "From the log:", f"  {found.line}".encode("ascii", "replace").decode()]
    steps = [f"  - {step}" for step in found.advice.steps]
    return [*lines, "", found.advice.batch, "", "What to try:", *steps]


def _fold(line: str) -> str:
    """A terminal gets lines broken between words. A pipe gets them whole, for grep."""
    if not sys.stdout.isatty():
        return line
    width = min(shutil.get_terminal_size().columns, WIDEST)
    indent = " " * (len(line) - len(line.lstrip(" -")))
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
