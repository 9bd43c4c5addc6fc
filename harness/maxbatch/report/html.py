"""Renders the report: one file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from maxbatch import paths
from maxbatch.report import findings, view, words
from maxbatch.report.benchmark import write_benchmark
from maxbatch.results.format import Run
from maxbatch.results.store import REPORT, write_whole
from maxbatch.units import show_bytes


def render(run: Run) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(paths.TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["bytes"] = lambda count: "" if count is None else show_bytes(count)
    jinja.filters["sentence"] = lambda text: f"{text[:1].upper()}{text[1:].removesuffix('.')}."
    jinja.globals["words"] = words
    built = {name: record for name, record in run.environments.items() if record.python}
    told = findings.tell(run)
    return jinja.get_template("report.html.j2").render(
        run=run,
        headline=findings.headline(run, told),
        changes=findings.changes(told),
        rows=view.rows(run, told),
        built=built,
        differences=view.differences(built),
    )


def write_report(run: Run, folder: Path) -> Path:
    write_whole(folder / REPORT, render(run))
    write_benchmark(run, folder)
    return folder / REPORT
