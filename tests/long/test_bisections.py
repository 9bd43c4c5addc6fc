"""Part of `nox -s cases`: the bisections of docs/bisect.md, and one of step time."""

import shlex

from support import next_step
from test_bisect import changes, matrix, publish


def bisect(work, arguments):
    print(work.run("bisect", *shlex.split(arguments), "--out", "out"))
    return work.results()


def test_the_release_and_the_nightly_that_fixed_dense(tf_work):
    ends = "cases/dense --model dense_3d --env broken --package keras --from 3.10.0 --to 3.16.0"
    results = bisect(tf_work, ends)
    assert changes(results) == [[("keras", "3.14.1", "3.15.0")]]
    assert len(results["environments"]) <= 7
    results = bisect(tf_work, f"{ends} --nightlies")
    labels = [mark["label"] for mark in results["timelines"][1]["marks"]]
    window = results["culprits"][0]["nightly"]
    assert labels.index(window["after"]) - labels.index(window["before"]) == 1
    assert "keras/commits/master?since=2026-05-0" in window["link"]


def test_the_default_sweeps_command_names_keras_3(tf_work):
    said = tf_work.run("sweep", "cpu", "--model", "direct_call", "--out", "swept")
    print(tf_work.run(*next_step(said), "--out", "out"))
    results = tf_work.results()
    assert changes(results) == [[("keras", "2.15.0", "3.0.0")]]
    assert (results["culprits"][0]["moved"], results["culprits"][0]["skipped"]) == ([], [])
    marks = [mark for timeline in results["timelines"] for mark in timeline["marks"]]
    assert "skipped" not in {mark["side"] for mark in marks}
    assert len({mark["cell"] for mark in marks} - {None}) <= 10
    assert results["nightly"]["has_fault"] is not None
    assert any(each["recovers"] for each in results["remedies"])
    ends = "--model", "direct_call", "--from", "swept:tf2.15", "--to", "swept:tf2.22"
    tf_work.run("bisect", "cpu", *ends, "--out", "alone")
    assert changes(tf_work.results("alone")) == changes(results)
    assert len(tf_work.results("alone")["environments"]) <= 10


def test_keras_alone_is_the_culprit(tf_work):
    results = bisect(tf_work, "cases/dense --model dense_3d --from fixed --to broken")
    assert changes(results) == [[("keras", "3.15.0", "3.14.1")]]


def test_the_release_that_ended_the_leak(tf_work):
    ends = "--env py3.11 --package tensorflow --from 2.12.0 --to 2.22.1 --metric leak"
    results = bisect(tf_work, f"cases/zeros --model eager_zeros {ends}")
    assert changes(results)[0] == [("tensorflow", "2.16.2", "2.17.0")]


def test_a_slower_release(work, index):
    publish(index, [2, 2, 4, 4])
    matrix(work, "{e: {}}")
    work.write(
        "m.py", "import lib, time\ndef build(batch):\n    return lambda: time.sleep(lib.MIB / 100)"
    )
    work.write(
        "m.yaml", (work.folder / "m.yaml").read_text().replace("m.py", "m.py, params: {batch: 1}")
    )
    ends = "--env e --package lib --from 1.0 --to 1.3"
    results = bisect(work, f"m.yaml --model m {ends} --metric time --with-source")
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")]]
    assert [script["confirmed"] for script in results["scripts"]] == [True]
