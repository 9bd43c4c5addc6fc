"""The script and the text that go upstream."""

import ast
import json
import re
import shutil
import subprocess
import sys

import pytest

import planted
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.matrix.load import load_matrix
from maxbatch.metrics import METRICS
from maxbatch.publish.export import Exporter
from maxbatch.report.issue import MOST_CHARACTERS
from maxbatch.report.templating import fenced, markdown_text
from maxbatch.results.format import Environment
from maxbatch.scripts.assemble import ScriptSide, assemble
from maxbatch.worker.protocol import Request, Script
from support import HERE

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


def run_elsewhere(work, script):
    """Does as its header says, in a folder that has nothing else. Gives each side's ending."""
    (elsewhere := work.folder.parent / f"elsewhere-{script['metric']}").mkdir()
    shutil.copy(work.folder / "out" / script["name"], elsewhere)
    options = {"cwd": elsewhere, "env": work.variables, "capture_output": True, "text": True}
    setup, *sides = re.findall(r"^#   (.+)", script["text"], re.M)
    subprocess.run(setup, shell=True, check=True, **options)
    return [subprocess.run(side, shell=True, check=False, **options) for side in sides]


def paste_elsewhere(work, snippet):
    """Does as its setup says, in a folder that has nothing else. Gives each side's last line."""
    (elsewhere := work.folder.parent / "pasted").mkdir()
    (elsewhere / "snippet.py").write_text(snippet["text"])
    options = {"cwd": elsewhere, "env": work.variables, "text": True}
    ends = (subprocess.check_output(["sh", "-ec", x], **options) for x in snippet["setup"].values())
    return [end.splitlines()[-1] for end in ends]


def figures(ends):
    assert [end.returncode for end in ends] == [0, 0], ends
    return [float(end.stdout.removeprefix("RESULT: ").split()[0]) for end in ends]


def test_the_script_reproduces_in_environments_that_its_own_commands_built(work, index):
    two_releases(work, index, f"{MODEL}\nTEXT = str({HOSTILE!r})\n")
    assert work.sweep()["scripts"] == []
    assert "--with-source" in work.report()
    assert "--with-source" in (work.folder / "out/issue.md").read_text()
    (script,) = work.sweep("--with-source")["scripts"]
    assert (script["confirmed"], script["needs"]) == (True, [])
    assert script["printed"]["before"] == "RESULT: fits"
    assert "Your own source and text are in" in work.output
    text = (work.folder / "out" / script["name"]).read_text()
    assert not re.search(r"^\s*(import|from) (maxbatch|\.)", text, re.M)
    ends = run_elsewhere(work, script)
    assert [end.returncode for end in ends] == [0, 1]
    assert ends[1].stdout.startswith("RESULT: out of memory")
    issue = (work.folder / "out/issue.md").read_text()
    snippet = script["snippet"]
    assert f"Attach {script['name']}" in issue
    assert f"````python\n{snippet['text']}````" in issue
    prose = issue.replace(snippet["text"], "")
    assert re.findall(r"(?<!\\)<b>|new \||(?<!\\)`old", prose) == []
    assert "The cause is lib, so this is for that project's own tracker." in prose
    assert " on Python 3." in prose
    before, after = (int(line.split()[1]) for line in paste_elsewhere(work, snippet))
    assert (before, after) == pytest.approx((24, 48), abs=2)
    ran = len(list(work.folder.glob("out/.private/**/snippet-*")))
    assert work.sweep("--with-source")["scripts"] == [script]
    assert len(list(work.folder.glob("out/.private/**/snippet-*"))) == ran == 2


@pytest.mark.slow
def test_a_long_script_is_attached_and_data_is_named(work, index):
    work.write("rows.csv", "private,rows")
    two_releases(work, index, f"open('rows.csv')\n{MODEL}\n" + "# padding\n" * 7000)
    (script,) = work.sweep("--with-source")["scripts"]
    assert (script["needs"], script["snippet"]) == (["the file rows.csv"], None)
    assert "private,rows" not in script["text"]
    issue = (work.folder / "out/issue.md").read_text()
    assert len(issue) < MOST_CHARACTERS
    assert f"Attach {script['name']}" in issue


def test_a_script_carries_modules_and_settings_unless_one_has_a_secret(work, index):
    work.write(
        "pkg/size.py", "import json, lib\nMIB = lib.MIB * json.load(open('conf/a.json'))['x']"
    )
    work.write("conf/a.json", '{"x": 1}')
    two_releases(work, index, MODEL.replace("import lib", "from pkg import size as lib"))
    (script,) = work.sweep("--with-source")["scripts"]
    assert (script["confirmed"], script["needs"]) == (True, [])
    assert [end.returncode for end in run_elsewhere(work, script)] == [0, 1]
    work.write("conf/a.json", '{"x": 1,\n"db_password": 4711}')
    assert work.sweep("--with-source")["scripts"] == []
    assert "conf/a.json:2 looks like a secret" in work.output
    assert not list(work.folder.glob("out/*.py"))


def test_a_script_that_does_not_reproduce_is_not_offered(work, index):
    two_releases(work, index, f"{MODEL}\nassert __name__ == '_maxbatch_model'")
    (script,) = work.sweep("--with-source")["scripts"]
    assert (script["confirmed"], "AssertionError" in script["printed"]["after"]) == (False, True)
    assert not list(work.folder.glob("out/*.py"))
    assert script["snippet"] is None
    assert "No script is offered" in work.report()


def test_a_script_asks_for_what_is_private(work, index):
    model = f"""{MODEL}
import os
def build(batch, note):
    assert os.environ["HF_TOKEN"] and os.environ["DATA_DIR"]
    if batch * lib.MIB > 64:
        raise MemoryError(os.environ["USER"])
    return list
"""
    two_releases(work, index, model, "pass_env: [HF_TOKEN, DATA_DIR]")
    index.login = "zelda:pa55w0rd"
    private = {"USER": "zelda", "HF_TOKEN": "t0k3nt0k3n", "DATA_DIR": "/home/zelda/data"}
    url = index.url.replace("//", f"//{index.login}@")
    (script,) = work.sweep("--with-source", UV_DEFAULT_INDEX=url, **private)["scripts"]
    assert script["confirmed"]
    assert script["needs"] == ["a value for $HF_TOKEN", "a value for $DATA_DIR"]
    assert script["printed"]["after"] == "RESULT: out of memory: MemoryError"
    written = "".join(file.read_text() for file in work.folder.glob("out/[!.]*"))
    words = ["zelda", "pa55w0rd", "t0k3nt0k3n", str(work.folder.parent)]
    assert [word for word in words if word in written] == []


def test_a_shipped_model_keeps_its_script_unless_a_parameter_is_private(work):
    """This model calls only tf.zeros, so a module of two lines can stand in for TensorFlow."""
    zeros = "zeros = lambda shape: b'x' * (shape[0] * int(os.environ['MIB']) << 20)"
    variables = f"MIB: [5, 11], PYTHONPATH: {json.dumps(str(work.folder / 'stand-in'))}"
    work.write("stand-in/tensorflow.py", f"import os\n{zeros}")
    environments = f"environments: {{e: {{{HERE}, env: {{{variables}}}}}}}"
    models = "models: {m: {use: eager_zeros, params: {calls: 1}}}"
    work.write("m.yaml", f"device: cpu\nmemory: 24MiB\n{environments}\n{models}")
    (script,) = work.sweep()["scripts"]
    assert script["confirmed"]
    assert "tf.zeros([batch])" in (work.folder / "out" / script["name"]).read_text()
    assert "a value for $PYTHONPATH" in script["needs"]
    assert str(work.folder.parent) not in script["text"]
    for call, is_allowed in (("train_on_batch", True), ("a_word_of_mine", False)):
        models = f"models: {{m: {{use: small_dense, params: {{call: {call}}}}}}}"
        matrix = load_matrix(work.write("m.yaml", f"{environments}\n{models}"))
        assert Exporter(matrix).allows_script(matrix.models["m"]) == is_allowed


@pytest.mark.slow
def test_a_report_is_rendered_again_from_itself_and_narrowed(work):
    work.write("m.py", "def build(batch, mib):\n    return lambda: b'x' * (batch * mib << 20)")
    models = "{m: {use: m.py, params: {mib: [6, 9, 12]}, compare: mib}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: 64MiB\nenvironments: {{e: {{{HERE}}}}}\nmodels: {models}"
    )
    work.sweep("--with-source")
    work.run("report", "out/report.html", "--out", "again")
    made = {file.name: file.read_bytes() for file in work.folder.glob("again/[!.]*")}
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


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", [*FRAMEWORKS, None, "command", "script"])
def test_every_kind_of_script_is_sound_python(metric, device, kind):
    """Most of these cannot run here, so at least each name in them is defined, and only once."""
    request = Request(device, loop=METRICS[metric].loop, switches={"xla": "on"})
    script = {"script": Script(), "model": "m.py", "files": {"m.py": HOSTILE}}
    fields = {"command": {"command": ["train"]}, "script": script}
    request = request._replace(**fields.get(kind, {"framework": kind}))
    record = Environment(python="3.6.15", lock="lib==1\n", packages=dict.fromkeys(FRAMEWORKS, "1"))
    side = ScriptSide(record, request, {"A": "1"}, 1 if device == "cpu" else None, [])
    text = assemble(
        "repro.py", [HOSTILE], "" if kind in fields else HOSTILE, {"before": side, "after": side}
    )
    tree = ast.parse(text, feature_version=(3, 6))
    compile(tree, "repro.py", "exec")
    names = [node.name for node in tree.body if hasattr(node, "name")]
    targets = [each for node in tree.body for each in getattr(node, "targets", ())]
    names += [node.id for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)]
    assert sorted(names) == sorted(set(names))
    check = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821,F811,F401", "-"]
    assert subprocess.run(check, input=text, text=True, check=False).returncode == 0
    # The top level runs with no framework installed.
    exec(compile(tree, "repro.py", "exec"), {"__name__": "repro"})


def two_values(work, values, model, memory="80MiB"):
    environments = f"environments: {{e: {{env: {{AMOUNT: {values}}}}}}}"
    work.write("m.yaml", f"device: cpu\nmemory: {memory}\n{environments}\nmodels: {{m: {model}}}")
    (script,) = work.sweep("--with-source")["scripts"]
    assert script["confirmed"], script["printed"]
    return script


PREAMBLE = "import os, sys, time\nAMOUNT, kept = int(os.environ['AMOUNT']), []\n"
LEAKS = "kept.append(b'x' * (AMOUNT << 10)) or time.sleep(0.005)"
WAITS = "time.sleep(AMOUNT / 1000)"


def test_a_commands_script_runs_that_command(work, index):
    holds = "held = b'x' * (int(sys.argv[1]) * AMOUNT << 20)\ntime.sleep(0.2)"
    work.write("train.py", PREAMBLE + holds)
    script = two_values(work, [16, 48], '{command: [python, train.py, "{batch}"]}')
    assert script["needs"] == []
    before, after = run_elsewhere(work, script)
    assert (before.returncode, before.stdout) == (0, "RESULT: fits\n")
    assert (after.returncode, after.stdout[:21]) == (1, "RESULT: out of memory")


@pytest.mark.parametrize(
    "runs",
    ["use: m.py", pytest.param('command: [python, m.py, "{batch}"]', marks=pytest.mark.slow)],
)
def test_a_leaks_script_shows_the_growth(work, index, runs):
    ending = "while __name__ == '__main__':\n    build(1)()"
    work.write("m.py", f"{PREAMBLE}def build(batch): return lambda: {LEAKS}\n{ending}")
    model = f"{{{runs}, measure: [leak], duration: 1.5, params: {{batch: 1}}}}"
    script = two_values(work, [0, 256], model, "256MiB")
    before, after = figures(run_elsewhere(work, script))
    assert after > max(200_000, 10 * before)
    if runs.startswith("use"):
        rates = [float(line.split()[1]) for line in paste_elsewhere(work, script["snippet"])]
        assert rates == pytest.approx([0, 256], abs=16)
    else:
        assert script["snippet"] is None


@pytest.mark.parametrize(
    ("runs", "waits"), [("use: m.py", [2, 20]), ('command: [python, m.py, "{batch}"]', [1, 400])]
)
@pytest.mark.slow
def test_a_slowdowns_script_shows_the_time(work, index, runs, waits):
    ending = "if __name__ == '__main__':\n    build(1)()"
    work.write("m.py", f"{PREAMBLE}def build(batch): return lambda: {WAITS}\n{ending}")
    script = two_values(work, waits, f"{{{runs}, measure: [time], params: {{batch: 1}}}}")
    before, after = figures(run_elsewhere(work, script))
    assert after >= waits[1] / 1000 > before
    if runs.startswith("use"):
        was, now = (float(line.split()[1]) for line in paste_elsewhere(work, script["snippet"]))
        assert now >= waits[1] > was


@pytest.mark.parametrize(
    ("device", "environment", "model", "subject"),
    [
        ("gpu", "tensorflow: 2.22.1", planted.KERAS, "activation in Model.train_on_batch()"),
        ("cpu", "backend: jax", planted.JAX, "memory per sample"),
        ("cpu", "backend: torch, packages: {torch: 2.9.1}", planted.TORCH, "Wide keeps an extra"),
    ],
    ids=["tensorflow", "jax", "torch"],
)
@pytest.mark.slow
def test_a_snippet_shows_a_planted_tensor(request, device, environment, model, subject):
    work = request.getfixturevalue("gpu_work" if device == "gpu" else "tf_work")
    if device == "gpu":
        request.getfixturevalue("machine").add_card()
    work.write("m.py", model)
    environments = f"environments: {{e: {{{environment}, env: {{PLANT: [0, 1]}}}}}}"
    work.write(
        "m.yaml", f"device: {device}\nmemory: 512MiB\n{environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    (script,) = work.sweep("--with-source")["scripts"]
    snippet, title = script["snippet"], (work.folder / "out/issue.md").read_text().split("\n")[0]
    print(title, snippet)
    assert subject in title
    before, after = (int(line.split()[1]) << 20 for line in snippet["printed"].values())
    batch = int(re.search(r"^batch = (\d+)", snippet["text"], re.M)[1])
    assert (after - before) / batch == pytest.approx(planted.BYTES_A_SAMPLE, rel=0.5)
