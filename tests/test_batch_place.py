"""Where a script has its batch, and what its copy then says."""

import ast
import json
import textwrap

import pytest

from maxbatch.errors import UserError
from maxbatch.matrix.quick import QuickOptions, quick_matrix
from maxbatch.matrix.script import ScriptError
from maxbatch.matrix.script.plan import plan_script
from maxbatch.matrix.script.source import read_module
from maxbatch.worker.protocol import Request
from maxbatch.worker.script import edited_files


def at_77(work, source, name=None, file="t.py"):
    """The place, and the edited files with the arguments."""
    plan = plan_script(work.write(file, source), work.folder, name, finds_batch=True)
    script, files = plan.at(77, [], is_batch=True)
    texts = edited_files(Request(script=script, files=files)).values()
    for text in texts:
        ast.parse(text)
    assert [text.count("\n") for text in texts] == [text.count("\n") for text in files.values()]
    return plan.batch_place.partition(" (")[0], "\n".join([*texts, " ".join(script.arguments)])


OPTION = "p.add_argument('-b', '--batch-size', default=32)\n"


@pytest.mark.parametrize(
    ("source", "place", "has"),
    [
        (OPTION, "the option --batch-size", "default=77)\n\n--batch-size 77"),
        (
            f"{OPTION}p.add_argument('--test-batch-size', default=9)",
            "the option --batch-size",
            "=9",
        ),
        (f"{OPTION}batch_size = a.batch_size\nf(batch_size)", "the option --batch-size", "= a.b"),
        ("B = 8\np.add_argument('--bs', default=B)", "the option --bs", "B = 8"),
        ("flags.DEFINE_integer('batch_size', 8, '')", "the option --batch_size", "', 77, "),
        ("@click.option('--batchSize')\ndef f(b): ...", "the option --batchSize", "Size 77"),
        ("é = 'é'; BATCH = 2**5\nf(BATCH)", "the constant BATCH", "'é'; BATCH = 77\n"),
        ("epochs, batch_size = 3, 32\nf(batch_size)", "the constant batch_size", "= 3, 77"),
        ("BATCH: int = 4\nn_batch = 9\nf(BATCH, n_batch)", "the constant BATCH", "n_batch = 9"),
        ("bs = 4\nf(bs)\nbs = 1\ng(bs)", "the constant bs", "bs = 77\nf(bs)\nbs = 1"),
        ("N = 4\nds.batch(N)", "the constant N", "N = 77"),
        ("def main():\n  batch_size = 4", "the value of batch_size", "= 77"),
        ("class C:\n  batch_size = 4\nds.batch(C.batch_size)", "the value of batch_size", "h(77)"),
        ("c = {'batch_size': 4}", "the value of batch_size", ": 77}"),
        (
            "def f(x):\n  bs = x.shape[0]\nm.fit(x, y, 4)",
            "the argument of fit",
            "shape[0]\nm.fit(x, y, 77",
        ),
        ("m.fit(x, y,  # all\n)", "the argument of fit", "\nbatch_size=77)"),
        ("a = ds.batch(4)\nval = ds.batch(9)", "the argument of batch", "(77)\nval = ds.batch(9)"),
        ("DataLoader(d, c['n'])", "the argument of DataLoader", "(d, 77)"),
        ("x = torch.randn(8, 3)\ny = randint(0, 2, (8,))", "the first axis of randn", "2, (77,)"),
        ("class L:\n  def build(self): ...\nm.fit(x, batch_size=4)", "the argument of fit", "=77"),
    ],
)
def test_it_is_found_where_people_put_it(work, source, place, has):
    found, text = at_77(work, source)
    assert found == place
    assert has in text
    matrix = quick_matrix(work.folder / "t.py", QuickOptions(tensorflow=["2.15"]))
    assert matrix.models["t"].is_script


def test_it_may_be_in_a_local_module(work):
    work.write("pkg/config.py", "BATCH_SIZE = 4")
    found, text = at_77(work, "from pkg import config\nds.batch(config.BATCH_SIZE)")
    assert (found, "BATCH_SIZE = 77" in text) == ("the constant BATCH_SIZE", True)


def test_an_ambiguous_one_is_listed_and_can_be_named(work):
    source = "G_BATCH = 4\nD_BATCH = 8\nf(G_BATCH, D_BATCH)\na.batch(2)\nb.batch(2)"
    with pytest.raises(ScriptError, match=r"batch_name.*'G_BATCH' .*t.py:1.*'D_BATCH' .*t.py:2"):
        at_77(work, source)
    assert "G_BATCH = 4\nD_BATCH = 77" in at_77(work, source, "D_BATCH")[1]
    assert "a.batch(2)\nb.batch(77)" in at_77(work, source, "batch:5")[1]
    assert at_77(work, source, "--per-card")[1].endswith("--per-card 77")
    with pytest.raises(ScriptError, match="Did you mean 'D_BATCH'"):
        at_77(work, source, "d_batch")
    work.write("t.py", "print(1)")
    with pytest.raises(UserError, match="no batch was found"):
        quick_matrix(work.folder / "t.py", QuickOptions(tensorflow=["2.15"]))


def test_a_file_with_a_build_that_takes_the_batch_is_no_script(work):
    work.write("base.py", "def build(batch): ...")
    for source, is_script in (
        ("from base import *", False),
        ("def build(batch): ...\nif __name__ == '__main__':\n  build(4)()", False),
        ("def build(): ...\nbuild().fit(x, y, batch_size=4)", True),
        ("from keras.layers import *\nm.fit(x, y)", True),
    ):
        matrix = quick_matrix(work.write("t.py", source), QuickOptions(tensorflow=["2.15"]))
        assert matrix.models["t"].is_script == is_script


def notebook(*codes):
    cells = [
        {"cell_type": "code", "source": c.splitlines(True), "outputs": ["hush"]} for c in codes
    ]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["hush"]}, *cells]})


def test_a_notebook_loses_its_magics_and_keeps_its_text(work, monkeypatch):
    cells = [
        "!pip install a \\\n  b\n%matplotlib inline\npip install c",
        "%%time\nif True:\n    !ls\ntext = '''\n!kept\n'''\nrest = (7\n% 4)",
        "%%bash\necho no",
        "%%writefile made.txt\nhello",
        "%time timed = 5\nfiles = !ls\nlen?\ndisplay(timed)",
    ]
    monkeypatch.chdir(work.folder)
    text, names = read_module(work.write("n.ipynb", notebook(*cells))).text, {}
    exec(text.replace("file=open('made.txt', 'w')", "file=made"), {"made": None}, names)
    assert [names[each] for each in ("text", "rest", "timed", "files")] == ["\n!kept\n", 3, 5, []]
    assert "hush" not in text
    for content, said in ((notebook("x = ("), "line 1 of code cell 1"), ("[]", "not a notebook")):
        with pytest.raises(ScriptError, match=said):
            read_module(work.write("n.ipynb", content))


def test_every_edit_leaves_valid_python(work):
    source = """
        import torch
        bs = 4
        def one(rows):
            for x, y in rows, rows:
                try: x.backward()
                except: pass
        for i in range(0, 99, bs):
            try:
                one(ds.batch(bs))
            except(KeyError, OSError) as e:
                for b in val_loader: ...
        """
    text = at_77(work, textwrap.dedent(source))[1]
    assert [text.count(f".{name}(") for name in ("training", "validation", "caught")] == [2, 1, 2]
