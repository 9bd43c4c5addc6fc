"""Branches of the user's own repository."""

import json

import pytest

from maxbatch.errors import UserError
from maxbatch.matrix.load import load_matrix
from support import HERE, Repository, next_step


def test_the_gate_fails_a_branch_and_the_printed_bisection_names_its_commit(work):
    repository = Repository(work)
    culprit = repository.branch_that_doubles()
    work.write("staged.txt", ""), repository.git("add", "staged.txt")
    state = (work.folder / ".git/index").read_bytes(), sorted(work.folder.glob(".git/**/*"))
    options = "--refs", "main,.", "--memory", "64MiB", "--fail-on-regression", "--out", "out"
    said = work.run("sweep", "train.py", *options, code=1)
    assert [cell["max"] for cell in work.results()["cells"]] == [10, 5]
    said = work.run(*next_step(said), "--out", "out2")
    (found,) = work.results("out2")["culprits"]
    assert (found["commit"], found["subject"]) == (culprit, "")
    assert "Change lib/net.py" in said
    assert state == (
        (work.folder / ".git/index").read_bytes(),
        sorted(work.folder.glob(".git/**/*")),
    )
    assert str(work.folder.parent) not in (work.folder / "out2/results.json").read_text()


@pytest.mark.slow
def test_a_ref_has_its_own_dependencies_and_a_commit_that_moves_one_is_named(work, index):
    index.publish("size", "1.0", "2024-01-01", "MIB = 6")
    index.publish("size", "2.0", "2024-02-01", "MIB = 12")
    repository = Repository(work)
    repository.commit({"lib/net.py": "from size import MIB", "requirements.txt": "size==1.0"})
    repository.git("checkout", "-qb", "feature")
    culprit = repository.commit({"requirements.txt": "size==2.0"})
    repository.commit({"notes.txt": ""})
    options = "--refs", "main,feature", "--memory", "64MiB", "--model", "train", "--out", "out"
    work.run("bisect", "train.py", *options, "--from", "main", "--to", "feature")
    (found,) = work.results()["culprits"]
    assert found["commit"] == culprit
    assert [(each["name"], each["after"]) for each in found["moved"]] == [("size", "2.0")]


@pytest.mark.parametrize("runs", ["use: m.py", 'command: [python, m.py, "{batch}"]'])
def test_a_ref_reads_untracked_data_and_never_the_working_trees_code(work, runs):
    """The working tree's package is on the path, as after `pip install -e`."""
    model = """
        import sys, time, mine
        open("data/rows")
        build = lambda batch: lambda: b"x" * (batch * mine.MIB << 20)
        if __name__ == "__main__":
            held = build(int(sys.argv[1]))()
            time.sleep(0.1)
        """
    Repository(work).commit({"m.py": model, "src/mine.py": "MIB = 20", "data/rows": ""})
    work.write("src/mine.py", "MIB = 40")
    path = json.dumps(str(work.folder / "src"))
    environments = f"{{e: {{{HERE}, ref: [main, .], env: {{PYTHONPATH: {path}}}}}}}"
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 76MiB\nenvironments: {environments}\nmodels: {{m: {{{runs}}}}}",
    )
    assert [cell["max"] for cell in work.sweep()["cells"]] == [3, 1]


def test_mistakes_name_their_cause(work, monkeypatch):
    monkeypatch.setenv("MAXBATCH_CACHE", work.variables["MAXBATCH_CACHE"])

    def refused(environment, said):
        with pytest.raises(UserError, match=said):
            load_matrix(
                work.write("m.yaml", f"environments: {{e: {environment}}}\nmodels: {{fpn: }}")
            )

    refused("{ref: main}", "in a git repository")
    Repository(work)
    work.write("r.txt", ""), work.run("add", "r.txt", program=["git"])
    refused("{ref: mian}", "Did you mean 'main'")
    refused("{ref: --help}", "no ref '--help'")
    refused("{ref: main, requirements: r.txt}", "'r.txt' does not exist at")
