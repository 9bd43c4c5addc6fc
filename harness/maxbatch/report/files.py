"""Writes everything that is made from a run into a folder."""

import re
from pathlib import Path

from maxbatch.errors import UserError
from maxbatch.report import findings, html, issue
from maxbatch.report.benchmark import write_benchmark
from maxbatch.report.gate import gate_cases
from maxbatch.report.templating import fill
from maxbatch.results.format import Run
from maxbatch.results.store import ISSUE, REPORT, rendered_files, write_whole
from maxbatch.units import count

_SCRIPT = re.compile(r"repro-[\w-]+\.py")


def write_report(run: Run, folder: Path) -> Path:
    views = findings.comparison_views(run)
    files = {
        REPORT: html.render(run, views),
        ISSUE: issue.render(run, views),
        "junit.xml": fill("junit.xml", run=run, cases=list(gate_cases(run, views))),
        "summary.md": fill(
            "summary.md",
            run=run,
            headline=findings.headline(run, views),
            groups=html.groups(run, findings.changes(run, views)),
            by_cell=html.by_cell(views),
        ),
    }
    scripts = [each.script for each in views if each.script and each.script.confirmed]
    files |= {script.name: script.text for script in scripts if _SCRIPT.fullmatch(script.name)}
    for stale in (f for f in rendered_files(folder) if f.suffix == ".py" and f.name not in files):
        stale.unlink()
    for name, text in files.items():
        write_whole(folder / name, text)
    write_benchmark(run, folder)
    return folder / REPORT


def narrow(run: Run, wanted: str) -> Run:
    """Only one finding, given by its number or by the cell or model that it is about."""
    changes = findings.changes(run, findings.comparison_views(run))
    chosen = [
        each
        for number, each in enumerate(changes, 1)
        if wanted in (str(number), each.after.id, each.after.model)
    ]
    if len(chosen) != 1:
        listed = "".join(f"\n  {n}. {each.sentence}" for n, each in enumerate(changes, 1))
        raise UserError(
            f"'{wanted}' is not one finding. The run has {count(len(changes), 'finding')}"
            f"{', each with a number:' if changes else '.'}{listed}"
        )
    (one,) = chosen
    sides = [party for party in (one.old, one.new) if not party.is_from_earlier_run]
    earlier = {
        name: part.model_copy(
            update={
                "cells": [one.old.cell],
                "environments": {one.old.cell.environment_key: one.old.environment},
            }
        )
        for name, part in run.earlier.items()
        if name == one.comparison.before.run
    }
    return run.model_copy(
        update={
            "cells": [party.cell for party in sides],
            "environments": {p.cell.environment_key: p.environment for p in sides},
            "planned": [],
            "gaps": [],
            "comparisons": [one.comparison],
            "scripts": [one.script] if one.script else [],
            "culprits": [each for each in run.culprits if each.model == one.after.model],
            "trends": [each for each in run.trends if each.cell == one.after.id],
            "earlier": earlier,
        }
    )
