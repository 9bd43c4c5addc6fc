"""A run and a history that maxbatch 0.2 wrote open whole, and go on gating.

The history has a first night, one on which `moving` halved and was accepted, a steady one, and one
of `--env pinned` alone. The run is like the first night.
"""

import json
import platform
import shutil

import pytest

from maxbatch.device.host import processor
from maxbatch.metrics.plan import compare
from maxbatch.results.format import Earlier
from maxbatch.results.store import load
from support import HERE, PAGES, ROOT

STORED = ROOT / "tests/stored"
RUNS = sorted([*STORED.glob("0.2/**/results.json"), *STORED.glob("format-1*.json")])


def values(data, path=()):
    if data and isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from values(item, (*path, key))
    else:
        yield path, data


@pytest.mark.parametrize("file", RUNS, ids=lambda file: str(file.relative_to(STORED)))
def test_every_stored_value_survives_loading(file):
    stored = dict(values(json.loads(file.read_bytes())))
    loaded = dict(values(json.loads(load(file).model_dump_json())))
    assert {path: loaded.get(path, "lost") for path in stored} == stored


@pytest.fixture
def old(work, index):
    """As if this machine had measured them. The index lacks their packages, as in time it will."""
    shutil.copytree(STORED / "0.2", work.folder, dirs_exist_ok=True)
    run = load(work.folder / "run")
    here = {
        run.machine.processor: processor(),
        run.environments["pinned"].python: platform.python_version(),
    }
    for file in work.folder.glob("**/results.json"):
        text = file.read_text()
        for then, now in here.items():
            text = text.replace(json.dumps(then), json.dumps(now))
        file.write_text(text)
    work.write("m.py", PAGES)
    return work


def night(work, pinned, moving, *options, code):
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 64MiB
        environments:
          pinned: {{{HERE}, env: {{MIB_PER_SAMPLE: {pinned}}}}}
          moving: {{{HERE}, env: {{MIB_PER_SAMPLE: {moving}}}}}
        models: {{m: {{use: m.py}}}}
        """,
    )
    results = work.sweep(*options, "--fail-on-regression", code=code)
    earlier = [each for each in results["comparisons"] if each["before"]["run"] != results["id"]]
    return {each["after"]["cell"]: each["verdict"] for each in earlier}


def test_a_history_goes_on_gating_with_what_was_accepted(old):
    files = {file: file.read_bytes() for file in old.folder.glob("history/**/*.json")}
    steady = night(old, 3, 6, "--history", "history", code=0)
    assert steady == {"m@pinned": "unchanged", "m@moving": "unchanged"}
    halved = night(old, 3, 12, "--history", "history", code=1)
    assert halved == {"m@pinned": "unchanged", "m@moving": "regression"}
    _, trend = old.results()["trends"]
    assert trend["values"] == [21, 10, 10, 10, 5]
    assert [step["accepted"] for step in trend["steps"]] == ["the wider layer is worth it", ""]
    assert {file: file.read_bytes() for file in files} == files


def test_a_history_whose_first_night_was_pruned_says_so(old):
    shutil.rmtree(min(old.folder.glob("history/m-*")))
    assert night(old, 6, 6, "--history", "history", code=3) == {"m@moving": "unchanged"}
    assert "m@pinned has lost its baseline" in old.output


@pytest.mark.parametrize(("mib", "code", "verdict"), [(3, 0, "unchanged"), (6, 1, "regression")])
def test_a_run_goes_on_gating(old, mib, code, verdict):
    verdicts = night(old, mib, mib, "--against", "run", code=code)
    assert verdicts == {"m@pinned": verdict, "m@moving": verdict}


@pytest.mark.parametrize(("today", "is_compared"), [("off", True), ("on", False)])
def test_onednn_tells_of_another_processor_where_a_baseline_lacks_its_instructions(
    today, is_compared
):
    stored, run = load(STORED / "format-1.json"), load(STORED / "format-1.json")
    run.earlier["first"] = Earlier(started=stored.started, environments=stored.environments)
    before, after = stored.cells[0], run.cells[0]
    assert stored.environment_of(before).facts["oneDNN"] == "off"
    after.instructions, run.environment_of(after).facts["oneDNN"] = "avx avx2", today
    (found,) = compare(run, before, after, "first")
    assert found.verdict == ("unchanged" if is_compared else "not_comparable")


def test_a_run_and_a_night_render_with_their_verdicts(old):
    old.run("report", "run", "--fail-on-regression")
    halved = sorted(old.folder.glob("history/m-*"))[1]
    assert "fell from 21" in old.run(
        "report", halved, "--out", "out", "--fail-on-regression", code=1
    )
    output = old.run(
        "report", halved, "--out", "out", "--history", "history", "--fail-on-regression"
    )
    assert "accepted: the wider layer is worth it" in output
