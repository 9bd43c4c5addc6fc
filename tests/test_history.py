"""Nights and shards, with real trials."""

import json
import os
import time
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from support import HERE, PAGES, ROOT, on_another_processor


def taking(mib):
    return f"{{{HERE}, env: {{MIB_PER_SAMPLE: {mib}}}}}"


def matrix(work, mib, models="m: {use: m.py}"):
    work.write("m.py", PAGES)
    environments = f"pinned: {taking(3)}, moving: {taking(mib)}"
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 64MiB\nenvironments: {{{environments}}}\nmodels: {{{models}}}",
    )


def night(work, code):
    work.sweep("--history", "history", "--fail-on-regression", code=code)
    return (work.folder / "out/summary.md").read_text()


@pytest.mark.slow
def test_five_nights(work, index):
    def publish(version, mib):
        index.publish("lib", version, "2024-01-01", f"MIB = {mib}")

    work.write(
        "m.py", "import lib\ndef build(batch):\n    return lambda: b'x' * (batch * lib.MIB << 20)"
    )
    environments = "{pinned: {packages: {lib: 1.0.0}}, nightly: {packages: {lib: latest}}}"
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 64MiB\nenvironments: {environments}\nmodels: {{m: {{use: m.py}}}}",
    )
    publish("1.0.0", 3), publish("1.1.0", 6)
    assert "these do not gate" in night(work, 0)
    publish("1.2.0", 6)
    night(work, 0)
    assert all(
        [t["size"] for t in cell["trials"] if t["purpose"] == "search"][:2]
        == [cell["max"], cell["first_oom"]]
        for cell in work.results()["cells"]
    )
    searched = [sum(t["purpose"] == "search" for t in c["trials"]) for c in work.results()["cells"]]
    assert searched == [2, 2]
    publish("1.3.0", 12)
    work.run("env", "prune", "--all")  # so the witness's earlier environment comes from its lock
    assert "New since the baseline" in night(work, 1)
    junit = ElementTree.parse(work.folder / "out/junit.xml")
    assert "fell from 10" in junit.find(".//failure").get("message")
    assert "lib 1.2.0 -> 1.3.0 caused" in work.run(
        "bisect", "m.yaml", "--new", "out", "--out", "why"
    )
    summary = night(work, 1)
    assert ("Known regressions" in summary, "New since" in summary) == (True, False)
    assert "nothing to bisect" in work.run("bisect", "m.yaml", "--new", "out")
    assert "baseline of: m@nightly" in work.run("accept", "history", "--why", "lib <i>needs</i> it")
    assert "nothing to accept" in work.run("accept", "history", "--why", "again", code=2)
    night(work, 0)
    _, trend = work.results()["trends"]
    assert trend["values"] == [10, 10, 5, 5, 5]
    assert [(step["position"], step["accepted"]) for step in trend["steps"]] == [
        (2, "lib <i>needs</i> it")
    ]
    assert "m, largest batch 10 → 5" in work.report()
    assert "Changed that night: lib 1.2.0 → 1.3.0." in work.report()
    assert len(list(work.folder.glob("history/*/results.json"))) == 5


def test_slow_drift_is_caught_and_a_gain_is_kept(work):
    work.write("m.py", PAGES)
    for mib, code in [(2, 0), (1, 0), (1.035, 0), (1.11, 1)]:
        work.write(
            "m.yaml",
            f"device: cpu\nmemory: 64MiB\nresolution: 1\nthreshold: 8%\n"
            f"environments: {{e: {taking(mib)}}}\nmodels: {{m: {{use: m.py}}}}",
        )
        night(work, code)


def test_a_cell_that_could_not_be_measured_is_never_green(work):
    matrix(work, "six")
    night(work, 3)
    assert ElementTree.parse(work.folder / "out/junit.xml").find("testsuite").get("errors") == "1"


def test_against_a_run_that_was_another_budget_or_is_itself(work):
    matrix(work, 3)
    work.run("sweep", "m.yaml", "--out", "first")
    assert "names this run itself" in work.run(
        "sweep", "m.yaml", "--out", "first", "--against", "first", code=2
    )
    work.write("m.yaml", (work.folder / "m.yaml").read_text().replace("64MiB", "32MiB"))
    results = work.sweep("--against", "first", "--fail-on-regression", code=3)
    earlier = [c["verdict"] for c in results["comparisons"] if c["before"]["run"] != results["id"]]
    assert earlier == ["not_comparable"] * 2


def essence(results):
    cells = {
        cell["id"]: (cell["status"], cell["max"], cell["first_oom"]) for cell in results["cells"]
    }
    return cells, results.verdicts()


@pytest.mark.slow
def test_three_shards_merged_are_one_run(work):
    matrix(work, 6, "a: {use: m.py}, b: {use: m.py, memory: 40MiB}, c: {use: m.py, limit: 2}")
    whole, shards = work.sweep(), [f"s{number}" for number in (1, 2, 3)]
    for name in shards:
        work.run(
            "sweep", "m.yaml", "--shard", f"{name[1]}/3", "--out", name, "--history", "history"
        )
    gate = "--out", "merged", "--history", "history", "--fail-on-regression"
    assert "Missing: shard 2 of 3" in work.run("report", "s1", "s3", *gate, code=3)
    assert not (work.folder / "history").exists()
    work.run("report", *shards, *gate)
    assert essence(work.results("merged")) == essence(whole)
    assert len(list(work.folder.glob("history/*/results.json"))) == 1
    assert "not parts of one sweep" in work.run("report", "s1", "out", "--out", "x", code=2)
    assert "holds another run" in work.run("report", *shards, "--out", "s1", code=2)
    assert "from 1 to N" in work.run("sweep", "m.yaml", "--shard", "0/3", code=2)
    work.run("sweep", "m.yaml", "--shard", "4/4", "--out", "empty")
    assert "holds another shard" in work.run(
        "sweep", "m.yaml", "--shard", "2/3", "--out", "empty", code=2
    )


@pytest.mark.parametrize(
    ("field", "value"),
    [("device_name", "another"), ("instructions", "other"), ("budget_bytes", 1 << 30)],
)
def test_a_merge_compares_nothing_across_unlike_machines(work, field, value):
    matrix(work, 3, "m: {use: m.py, limit: 1}")
    for name in ("pinned", "moving"):
        work.run("sweep", "m.yaml", "--env", name, "--out", name)
    moved = work.results("moving")
    moved["cells"][0][field] = value
    work.write("moving/results.json", json.dumps(moved))
    work.run("report", "pinned", "moving", "--out", "out")
    assert work.results().verdicts() == {"m@moving": "not_comparable"}
    said = " ".join(work.results()["notes"])
    assert ("unlike hardware" in said and str(value) in said) == (field != "budget_bytes")


def test_a_night_on_an_unlike_processor_of_the_same_name_does_not_pass(work):
    matrix(work, 6)
    night(work, 0)
    gate = "--history", "history", "--fail-on-regression"
    results = work.sweep(*gate, code=3, program=on_another_processor("instructions"))
    assert results.verdicts()["m@pinned"] == "not_comparable"
    assert "processors with different vector instructions" in " ".join(work.output.split())


def test_a_year_of_fifty_cells_renders_in_seconds(work):
    stored = json.loads((ROOT / "tests/stored/format-1.json").read_bytes())
    cells = [
        cell | {"id": f"m{n}@{cell['environment']}", "model": f"m{n}"}
        for n in range(25)
        for cell in stored["cells"][:2]
    ]
    for day in range(365):
        for number, cell in enumerate(cells):
            cell["max"] = cell["first_oom"] - 1 - (day * 7 + number) % 3
        started = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(day)
        run = stored | {
            "id": f"n{day}",
            "started": started.isoformat(),
            "cells": cells,
            "comparisons": [],
        }
        (work.folder / f"history/n{day}").mkdir(parents=True)
        (work.folder / f"history/n{day}/results.json").write_text(json.dumps(run))
    began, before = time.monotonic(), sum(os.times()[2:4])
    work.run("report", "history/n364", "--history", "history", "--out", "out")
    print(f"{time.monotonic() - began:.1f} s")
    assert sum(os.times()[2:4]) - before < 10  # processor time, since other tests run beside it
    assert work.report().count("against runs before this one") == 25


def test_parts_measured_apart_are_a_night_only_once_all_are_there(work):
    matrix(work, 3, "a: {use: m.py, limit: 1}, b: {use: m.py, limit: 1}, c: {use: m.py, limit: 1}")
    for name in "abc":
        work.run("sweep", "m.yaml", "--model", name, "--out", name)
    gate = "--out", "out", "--history", "history", "--fail-on-regression"
    assert "Missing: c@pinned, c@moving" in work.run("report", "a", "b", *gate, code=3)
    assert not (work.folder / "history").exists()
    work.run("report", "a", "b", "c", *gate)
    assert len(list(work.folder.glob("history/*/results.json"))) == 1
