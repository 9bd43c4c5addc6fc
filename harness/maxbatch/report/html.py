"""Renders the report: one file, with no script and nothing to fetch."""

import base64

from maxbatch.report import findings, view
from maxbatch.report.templating import fill
from maxbatch.results.format import Run
from maxbatch.results.store import embed


def render(run: Run, views: list[findings.ComparisonView]) -> str:
    built = {name: record for name, record in run.environments.items() if record.python}
    return fill(
        "report.html",
        run=run,
        data=embed(run),
        download=lambda text: (
            f"data:text/x-python;base64,{base64.b64encode(text.encode()).decode()}"
        ),
        headline=findings.headline(run, views),
        groups=view.groups(run, findings.changes(run, views)),
        rows=view.rows(run, views),
        columns=view.columns(run),
        built=built,
        differences=view.differences(built),
    )
