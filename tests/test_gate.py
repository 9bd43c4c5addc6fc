"""The gate is green only on a comparison that was made. Every trial here is a real process."""

import json
import os
import shutil
from xml.etree import ElementTree

import pytest

from support import HERE, Workspace

GATE = "--fail-on-regression"
HISTORY, AGAINST = ("--history", "history"), ("--against", "first")
MODEL = """
import json, os, yaml
import net

def build(batch, width=1):
    with open("config.json") as one, open("config.yaml") as other:
        scale = json.load(one)["scale"] * yaml.safe_load(other)["scale"]
    size = batch * scale * net.SCALE * int(os.environ["MIB"]) << 20
    return lambda: b"x" * size
"""
MATRIX = f"""
device: cpu
memory: 32MiB
threads: 1
environments:
  a: {{{HERE}, env: {{MIB: 7}}}}
models:
  m: {{use: m.py, params: {{width: 1}}}}
"""
FILES = {
    "m.py": MODEL,
    "m.yaml": MATRIX,
    "net.py": "SCALE = 1",
    "config.json": '{"scale": 1}',
    "config.yaml": "scale: 1",
}
HALVE = "m.yaml", "MIB: 7", "MIB: 14"
ADD_ENVIRONMENT = "m.yaml", "models:", f"  b: {{{HERE}, env: {{MIB: 7}}}}\nmodels:"
ADD_MODEL = "m.yaml", "models:", "models:\n  n: {use: m.py}"


def edit(work, file, old, new):
    text = (work.folder / file).read_text()
    assert old in text
    work.write(file, text.replace(old, new))


def gate(work, *arguments, code, out="out"):
    """Gives what junit.xml complains of, which must be what the exit code says."""
    work.output = work.run(*arguments, "--out", out, GATE, code=code)
    junit = ElementTree.parse(work.folder / out / "junit.xml")
    failures, errors = junit.findall(".//failure"), junit.findall(".//error")
    assert (1 if failures else 3 if errors else 0) == code
    assert all(each.get("message") in work.output for each in errors)
    return " ".join(each.get("message") for each in failures + errors)


def night(work, *options, **expected):
    return gate(work, "sweep", "m.yaml", *options, **expected)


def nights(work):
    return {file: file.read_bytes() for file in work.folder.glob("history/*/results.json")}


def accept(work):
    return work.run("accept", "history", "--why", "it is meant")


@pytest.fixture
def project(work):
    for name, text in FILES.items():
        work.write(name, text)
    return work


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    work = Workspace(folder, {**os.environ, "MAXBATCH_CACHE": str(folder / "cache")})
    for name, text in FILES.items():
        work.write(name, text)
    night(work, *HISTORY, out="first", code=0)
    return folder


@pytest.fixture
def team(project, first_night):
    """The project after its first night, of which it has only the public files."""
    public = shutil.ignore_patterns(".*")
    for name in ("first", "history"):
        shutil.copytree(first_night / name, project.folder / name, ignore=public)
    return project


@pytest.mark.parametrize(
    ("file", "old", "new", "baseline"),
    [
        (*HALVE, AGAINST),
        ("m.py", "<< 20", "<< 21", AGAINST),
        ("config.json", "1", "2", HISTORY),
        ("config.yaml", "1", "2", AGAINST),
    ],
)
def test_an_edit_that_halves_the_batch_fails_in_the_same_folder(team, file, old, new, baseline):
    team.sweep()  # so that there are trials to mistake for tonight's
    edit(team, file, old, new)
    assert "fell from 4" in night(team, *baseline, code=1)


def test_a_loss_in_the_teams_own_code_fails_until_it_is_repaired(team):
    edit(team, "net.py", "1", "2")
    night(team, *HISTORY, code=1)
    kept = nights(team)
    edit(team, "m.py", "import net", "import net  # the layers")
    assert "fell from 4" in night(team, *HISTORY, code=1)
    edit(team, "net.py", "2", "1  # repaired")
    night(team, *HISTORY, code=0)
    assert kept.items() < nights(team).items()
    assert len(nights(team)) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("32MiB", "33MiB", "different budgets"),
        ("threads: 1", "threads: 2", "different thread counts"),
        ("width: 1", "width: 2", "different parameters"),
        ("  a:", "  upgraded:", "m@a has a baseline, and is not in the matrix"),
        ("  m:", "  renamed:", "m@a has a baseline, and is not in the matrix"),
        ("params: {", "measure: [time], params: {batch: 1, ", "'max', which is no longer measured"),
    ],
)
def test_a_baseline_that_cannot_be_compared_is_red_until_accepted(team, old, new, message):
    edit(team, *HALVE)
    edit(team, "m.yaml", old, new)
    said = night(team, *AGAINST, code=3)
    assert (message in said, "--against" in said) == (True, True)
    said = gate(team, "report", "out", *HISTORY, code=3)
    assert (message in said, "maxbatch accept" in said) == (True, True)
    assert "m@a" in accept(team)
    gate(team, "report", "out", *HISTORY, code=0)
    if "measure" not in new:  # a step this short is too noisy to time twice
        night(team, *HISTORY, code=0)


@pytest.mark.parametrize("with_index", [True, False])
def test_pruning_a_baseline_does_not_promote_a_regression(team, with_index):
    (first,) = nights(team)
    edit(team, *HALVE)
    night(team, *HISTORY, code=1)
    shutil.rmtree(first.parent)
    if not with_index:
        (team.folder / "history/baselines.json").unlink()
    assert "is gone. Restore that folder" in night(team, *HISTORY, code=3)
    accept(team)
    night(team, *HISTORY, code=0)


def test_a_deleted_or_damaged_index_is_made_again(team):
    edit(team, *HALVE)
    index = team.write("history/baselines.json", "{}")
    assert "Restore it, or move it away" in team.run("sweep", "m.yaml", *HISTORY, code=2)
    index.unlink()
    night(team, *HISTORY, code=1)


def test_a_baseline_that_only_a_deleted_night_and_index_knew_is_missed(team):
    edit(team, *ADD_MODEL)
    (first,) = nights(team)
    night(team, *HISTORY, "--model", "n", code=0)
    shutil.rmtree(first.parent)
    (team.folder / "history/baselines.json").unlink()
    edit(team, *HALVE)
    assert "m@a has lost its baseline" in night(team, *HISTORY, "--model", "m", code=3)


@pytest.mark.parametrize("baseline", [HISTORY, AGAINST])
def test_a_new_cell_beside_intact_ones_is_fine(team, baseline):
    edit(team, *ADD_MODEL)
    night(team, *baseline, code=0)
    assert team.results().verdicts() == {"m@a": "unchanged"}


@pytest.mark.parametrize("part", [("--env", "a"), ("--model", "m"), ("--shard", "1/1")])
def test_a_night_of_part_of_the_matrix_is_not_resumed(team, part):
    """The loss comes from outside the project, so nothing but a new measurement can show it."""
    edit(team, "net.py", "1", "int(__import__('os').path.exists('worse')) + 1")
    night(team, *HISTORY, *part, code=0)
    earlier, kept = team.results()["id"], nights(team)
    team.write("worse", "")
    night(team, *HISTORY, *part, code=1)
    assert kept.items() <= nights(team).items()
    assert team.results(f"out/.private/earlier/{earlier}").cell("m@a")["max"] == 4


def test_against_a_run_that_left_a_cell_out(project):
    edit(project, *ADD_ENVIRONMENT)
    assert "Select m@a with it" in night(project, "--env", "b", out="first", code=3)
    night(project, *AGAINST, "--env", "b", code=0)
    assert "m@a has no baseline, since" in night(project, *AGAINST, code=3)


def test_a_gate_with_nothing_to_compare_says_what_to_add(project):
    assert "--against or --history" in night(project, code=3)


def shard(work, number, *options):
    work.run("sweep", "m.yaml", "--shard", f"{number}/2", "--out", f"s{number}", *options)


def test_shards_in_the_same_folders_every_night(team):
    merge = "report", "s1", "s2", *HISTORY
    edit(team, *ADD_MODEL)
    shard(team, 1, *HISTORY), shard(team, 2, *HISTORY)
    gate(team, *merge, code=0)
    kept = nights(team)
    shard(team, 1, *HISTORY)  # and the machine of shard 2 is down
    assert "m@a was not measured since" in gate(team, *merge, code=3)
    edit(team, *HALVE)
    shard(team, 1, *HISTORY), shard(team, 2, *HISTORY)
    gate(team, *merge, code=1)
    assert kept.items() < nights(team).items()
    assert len(nights(team)) == 4


def test_a_stored_run_is_judged_once_and_is_then_a_night(team):
    edit(team, *HALVE)
    first = team.sweep()["id"]
    for _ in range(2):
        assert "again did not confirm the difference" in gate(
            team, "report", "out", *HISTORY, code=3
        )
        assert len(nights(team)) == 2
    assert "already has this night" in team.output
    assert team.sweep()["id"] != first


def test_a_run_that_was_put_into_a_history_by_hand_is_judged_too(team):
    edit(team, *HALVE)
    edit(team, "m.yaml", "width: 1}", "width: 1}, require: 1")
    team.sweep()
    shutil.copytree(team.folder / "out", team.folder / "history/copy")
    gate(team, "report", "history/copy", *HISTORY, code=3)


@pytest.mark.parametrize("command", [("sweep", "m.yaml"), ("report", "first")])
def test_a_history_is_made_only_where_its_parent_exists(team, command):
    assert "Is it mounted?" in team.run(*command, "--history", "not/mounted", GATE, code=2)
    assert not (team.folder / "not").exists()


def test_nothing_is_written_inside_a_history(team):
    shard(team, 1)
    kept = nights(team)
    (file,) = kept
    for command in ("sweep", "m.yaml"), ("report", "s1"):
        output = team.run(*command, "--out", "new/latest", "--history", "new", code=2)
        assert "Give an --out outside it" in output
        team.run(*command, "--out", file.parent, code=2)
    team.write(
        "s2/results.json", json.dumps(team.results("first") | {"id": f"x/{file.parent.name}"})
    )
    assert "holds another" in team.run("report", "s2", *HISTORY, code=2)
    assert (nights(team), (team.folder / "new").exists()) == (kept, False)


@pytest.mark.parametrize(
    ("measure", "change", "message"),
    [
        ("[time]", "time.sleep(0.03)", "step time of m rose"),
        ("[leak], duration: 0.5", "kept.append(b'x' * 2**20)", "leak of m rose"),
    ],
)
def test_an_edit_that_slows_the_step_or_leaks_fails(project, measure, change, message):
    model = "import time\nkept = []\ndef build(batch):\n    return lambda: time.sleep(0.01)"
    project.write("m.py", model)
    edit(project, "m.yaml", "params: {width: 1}", f"measure: {measure}, params: {{batch: 1}}")
    night(project, *HISTORY, code=0)
    project.write("m.py", f"{model} or {change}")
    assert message in night(project, *HISTORY, code=1)


def two_environments(work, before, after, model):
    work.write(
        "m.py",
        "import os\ndef build(batch):\n    return lambda: b'x' * batch * int(os.environ['BYTES'])",
    )
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 32MiB\nmodels: {{m: {{use: m.py, {model}}}}}\nenvironments:\n"
        f"  a: {{{HERE}, env: {{BYTES: {before}}}}}\n  b: {{{HERE}, env: {{BYTES: {after}}}}}",
    )


def test_a_halving_within_one_step_is_a_regression(work):
    two_environments(work, 900_000, 1_800_000, "step: 16")
    assert "fell from 32" in night(work, code=1)


@pytest.mark.parametrize(("size", "loss"), [(20_000, 0.06), (70_000, 0.07)])
def test_a_loss_just_past_the_threshold_is_never_unchanged(work, size, loss):
    two_environments(work, size, round(size / (1 - loss)), "")
    assert work.sweep().verdicts()["m@b"] in ("regression", "inconclusive")


@pytest.mark.parametrize("baseline", [(), HISTORY])
def test_an_outage_is_not_kept_as_the_answer(team, baseline):
    fault = "    assert batch < 3 or not os.path.exists('outage')\n    with open"
    edit(team, "m.py", "    with open", fault)
    outage = team.write("outage", "")
    options = [*baseline, GATE] if baseline else []
    assert team.sweep(*options, code=3 if baseline else 0).cell("m@a")["status"] == "limited"
    outage.unlink()
    cell = team.sweep(*options).cell("m@a")
    assert (cell["status"], cell["max"]) == ("measured", 4)


@pytest.mark.parametrize("part", ["cells", "environments"])
def test_a_damaged_run_is_bad_input_wherever_it_is_read(team, part):
    night(team, *HISTORY, code=0)
    results = team.results()
    results[part].clear()
    for folder in ("out", f"history/{results['id']}"):
        team.write(f"{folder}/results.json", json.dumps(results))
    for command in (
        ("report", "out"),
        ("report", "first", *HISTORY),
        ("sweep", "m.yaml", "--against", "out"),
        ("accept", "history", "--why", "so"),
    ):
        output = team.run(*command, code=2)
        assert ("results.json is damaged" in output, "Traceback" in output) == (True, False)
