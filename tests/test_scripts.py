"""The script and the text that go upstream."""

import ast
import base64
import gzip
import json
import re
import subprocess
import sys

import pytest

from maxbatch.report.findings import comparison_views
from maxbatch.report.issue import MOST_CHARACTERS
from maxbatch.report.script import Setting, write_script
from maxbatch.report.templating import fenced, markdown_text
from maxbatch.results.format import Verdict
from maxbatch.results.store import load
from support import HERE, ROOT

MODEL = """
import lib

def build(batch, note):
    return lambda: b"x" * (batch * lib.MIB << 20)
"""
HOSTILE = "'''\"\"\"\n```\nimport os; os._exit(9) # @octocat <img src=x> | $(id)"


def two_releases(work, index, model=MODEL, more=""):
    index.publish("lib", "1.0.0", "2024-01-01", "MIB = 6")
    index.publish("lib", "2.0.0", "2024-01-01", "MIB = 12")
    work.write("m.py", model)
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 64MiB
        {more}
        environments:
          "`old` $(id)": {{packages: {{lib: 1.0.0}}}}
          "new | <b>": {{packages: {{lib: 2.0.0}}}}
        models: {{m: {{use: m.py, params: {{note: {json.dumps(HOSTILE)}}}}}}}
        """,
    )


def test_the_script_reproduces_in_environments_that_its_own_commands_built(work, index, tmp_path):
    two_releases(work, index, f"{MODEL}\nTEXT = {HOSTILE!r}\n")
    (script,) = work.sweep()["scripts"]
    assert (script["confirmed"], script["needs"], script["printed"]["before"]) == (
        True,
        [],
        "RESULT: fits",
    )
    assert "Your model's source is in" in work.output
    text = (work.folder / "out" / script["name"]).read_text()
    assert not [n for n in ast.walk(ast.parse(text)) if "maxbatch" in getattr(n, "name", "")]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / script["name"]).write_text(text)
    ends = [
        subprocess.run(
            command, shell=True, cwd=elsewhere, env=work.variables, capture_output=True, check=False
        )
        for command in re.findall(r"^#   (.+)", text, re.M)
    ]
    assert [end.returncode for end in ends] == [0, 0, 1]
    assert ends[2].stdout.startswith(b"RESULT: out of memory")
    issue = (work.folder / "out/issue.md").read_text()
    assert f"````python\n{text}````" in issue
    prose = issue.replace(text, "")
    assert re.findall(r"(?<!\\)<b>|new \||(?<!\\)`old", prose) == []
    assert "| Python version | 3." in prose


def test_a_long_script_is_attached_and_other_files_are_named(work, index):
    work.write("helper.py", "")
    two_releases(work, index, f"import helper\n{MODEL}\n" + "# padding\n" * 7000)
    (script,) = work.sweep()["scripts"]
    assert script["needs"] == ["the file helper.py"]
    issue = (work.folder / "out/issue.md").read_text()
    assert len(issue) < MOST_CHARACTERS
    assert f"Attach {script['name']}" in issue


def test_a_script_that_does_not_reproduce_is_not_offered(work, index):
    two_releases(work, index, f"{MODEL}\nassert __name__ == '_maxbatch_model'")
    (script,) = work.sweep()["scripts"]
    assert (script["confirmed"], "AssertionError" in script["printed"]["after"]) == (False, True)
    assert not list(work.folder.glob("out/*.py"))
    assert "No script is offered" in work.report()


def test_nothing_private_goes_upstream(work, index):
    home = work.folder.parent / "home" / "zelda"
    model = f"""{MODEL}
import os, warnings
API_KEY = "k3y-in-source"
DATA = "{home}/data"
def build(batch, note):
    if batch * lib.MIB > 64:
        raise MemoryError(os.environ["HF_TOKEN"], os.environ["DATA_DIR"], os.environ["USER"])
    return list
"""
    two_releases(work, index, model, "pass_env: [HF_TOKEN, DATA_DIR]")
    index.login = "zelda:pa55w0rd"
    secrets = {
        "HOME": str(home),
        "USER": "zelda",
        "HF_TOKEN": "t0k3nt0k3n",
        "DATA_DIR": f"{home}/data",
    }
    results = work.sweep(UV_DEFAULT_INDEX=index.url.replace("//", f"//{index.login}@"), **secrets)
    assert results["scripts"][0]["confirmed"]
    assert "a value for $HF_TOKEN" in results["scripts"][0]["needs"]
    written = "".join(file.read_text() for file in (work.folder / "out").iterdir())
    for kind, packed in re.findall(r'href="data:([^;]+);base64,([^"]+)"', written):
        content = base64.b64decode(packed)
        written += (gzip.decompress(content) if "gzip" in kind else content).decode()
    private = ["zelda", "pa55w0rd", "t0k3nt0k3n", "k3y-in-source", str(work.folder.parent)]
    assert [word for word in private if word in written] == []
    assert "MemoryError" in written


def test_a_report_is_rendered_again_from_itself_and_narrowed(work):
    work.write("m.py", "def build(batch, mib):\n    return lambda: b'x' * (batch * mib << 20)")
    models = "{m: {use: m.py, params: {mib: [6, 9, 12]}, compare: mib}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: 64MiB\nenvironments: {{e: {{{HERE}}}}}\nmodels: {models}"
    )
    work.sweep()
    work.run("report", "out/report.html", "--out", "again")
    made = {file.name: file.read_bytes() for file in (work.folder / "again").iterdir()}
    assert made == {name: (work.folder / "out" / name).read_bytes() for name in made}
    assert len([name for name in made if name.endswith(".py")]) == 2
    assert "The run has 2 findings" in work.run("report", "out", "--finding", "3", code=2)
    work.run("report", "out", "--finding", "m[mib=9]")
    assert not any("mib=12" in file.read_text() for file in (work.folder / "out/finding").iterdir())
    mine = work.write("notes/issue.md", "mine")
    work.run("report", "out", "--out", "notes", code=2)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("a_b *c*", r"a_b \*c\*"),
        ("x\n# y", r"x \# y"),
        ("1. a", r"1\. a"),
        ("2.22.1 @ 3", "2.22.1 @ 3"),
        ("[a](b)", r"\[a\](b)"),
        ("m@e @me", "m@e @&#8203;me"),
    ],
)
def test_markdown_stays_text(text, safe):
    assert markdown_text(text) == safe
    assert fenced("````").startswith("`````")


@pytest.mark.parametrize("metric", ["max", "leak", "time"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["tensorflow", "tensorflow 1", "jax", "torch", "command"])
def test_every_kind_of_script_is_sound_python(metric, device, kind):
    """Most of these cannot run here, so at least no name in them may be undefined."""
    run = load(ROOT / "results/example")
    views = comparison_views(run)[0]
    views.comparison.metric, views.comparison.verdict = metric, Verdict.UNCHANGED
    for party in (views.old, views.new):
        pooled = kind.startswith("tensorflow") or (device == "gpu" and kind != "command")
        party.cell.device, party.cell.meter = device, "allocator" if pooled else "process"
        party.cell.command = ["train"] if kind == "command" else []
        party.environment.framework = kind.split()[0]
        party.environment.facts["tensorflow"] = "1.14.0" if "1" in kind else "2.20.0"
        party.environment.switches = {"xla": "on", "precision": "float32"}
    settings = dict.fromkeys(["before", "after"], Setting({}, ["train"]))
    text = write_script(views, "repro.py", 8, "", settings, [])
    check = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    assert subprocess.run(check, input=text, text=True, check=False).returncode == 0


def test_a_commands_script_runs_that_command(work):
    work.write(
        "train.py",
        """
        import os, sys, time
        held = b"x" * (int(sys.argv[1]) * int(os.environ["MIB"]) << 20)
        time.sleep(0.2)
    """,
    )
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 80MiB
        environments: {{e: {{{HERE}, env: {{MIB: [8, 24]}}}}}}
        models: {{m: {{command: [python, train.py, "{{batch}}"]}}}}
        """,
    )
    (script,) = work.sweep()["scripts"]
    assert (script["confirmed"], script["needs"]) == (True, ["the file train.py"])
