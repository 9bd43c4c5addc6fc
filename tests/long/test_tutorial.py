"""`nox -s tutorial`: docs/tutorial.md, followed to the letter."""

import os
import re
import shutil
import sys
from pathlib import Path

from support import ROOT


def blocks(language):
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def shape(text):
    """Figures differ between machines, and so does the width of a table."""
    return " ".join(re.sub(r"[-+]?\d[\d.,]*", "0", text).split())


def test_the_tutorial_runs_as_printed(tf_work):
    clone = tf_work.folder / "maxbatch"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    install, *commands = blocks("sh")
    (model,) = blocks("python")
    tf_work.write("encoder.py", model)
    # A newcomer has a Python, and nothing of this checkout or of its tools.
    tf_work.variables = {k: v for k, v in tf_work.variables.items() if k != "PYTHONPATH"}
    path = f"{Path(sys.base_prefix) / 'bin'}:{os.defpath}"
    script = "".join([install, "rm -r maxbatch\n", *commands])
    said = tf_work.run("-ec", script, program=["bash"], PATH=path)
    print(said)
    for line in (line for block in blocks("text") for line in block.splitlines()):
        assert shape(line) in shape(said)
    results = tf_work.results("why")
    (culprit,) = results["culprits"]
    assert [(c["name"], c["after"]) for c in culprit["changes"]] == [("keras", "3.0.0")]
    assert any(remedy["recovers"] for remedy in results["remedies"])
    (script,) = results["scripts"]
    assert script["confirmed"]
    assert script["snippet"]["text"].strip() in said
