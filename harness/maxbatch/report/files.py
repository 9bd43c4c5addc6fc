"""Writes everything that is made from a run into a folder."""

import re
from pathlib import Path

from maxbatch.errors import UserError
from maxbatch.report import html, issue
from maxbatch.report.benchmark import benchmark_file
from maxbatch.report.findings import ComparisonView, Findings
from maxbatch.report.gate import gate_cases
from maxbatch.report.templating import fill
from maxbatch.results.format import Earlier, Run
from maxbatch.results.store import ISSUE, REPORT, rendered_files, write_whole
from maxbatch.units import count

_SCRIPT = re.compile(r"repro-[\w-]+\.py")


def write_report(run: Run, folder: Path) -> Path:
    findings = Findings(run)
    files = {
        REPORT: html.render(run, findings),
        ISSUE: issue.render(run, findings),
        "junit.xml": fill("junit.xml", run=run, cases=list(gate_cases(run, findings.views))),
        "summary.md": fill("summary.md", run=run, findings=findings),
        **benchmark_file(run),
        **{name: text for name, text in findings.scripts.items() if _SCRIPT.fullmatch(name)},
    }
    for stale in (file for file in rendered_files(folder) if file.name not in files):
        stale.unlink()
    for name, text in files.items():
        write_whole(folder / name, text)
    return folder / REPORT


def choose_finding(run: Run, wanted: str) -> ComparisonView:
    """By its number, or by the cell or model that it is about."""
    changes = Findings(run).changes
    chosen = [v for v in changes if wanted in (str(v.number), v.after.id, v.after.model)]
    if len(chosen) != 1:
        listed = "".join(f"\n  {view.number}. {view.sentence}" for view in changes)
        raise UserError(
            f"'{wanted}' is not one finding. The run has {count(len(changes), 'finding')}"
            f"{', each with a number:' if changes else '.'}{listed}"
        )
    return chosen[0]


def narrow(run: Run, wanted: str) -> Run:
    """With only one finding."""
    one, earlier = choose_finding(run, wanted), {}
    sides = [side for side in (one.old, one.new) if not side.is_from_earlier_run]
    if part := run.earlier.get(name := one.comparison.before.run):
        records = {one.old.cell.environment_key: one.old.environment}
        earlier[name] = Earlier(started=part.started, environments=records, cells=[one.old.cell])
    return run.model_copy(
        update={
            "cells": [side.cell for side in sides],
            "environments": {side.cell.environment_key: side.environment for side in sides},
            "planned": [],
            "gaps": [],
            "recovery": None,
            "remedies": [],
            "nightly": None,
            "comparisons": [one.comparison],
            "scripts": [one.script] if one.script else [],
            "culprits": one.culprits,
            "trends": [each for each in run.trends if each.cell == one.after.id],
            "earlier": earlier,
        }
    )
