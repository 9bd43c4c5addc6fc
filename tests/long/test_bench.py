"""`nox -s bench`: how fast the edge is found, how true it is, and how often a verdict is wrong."""

import contextlib
import gc
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from maxbatch.culprit.one_trial import OneTrial
from maxbatch.device.choose import choose_device
from maxbatch.engine.group_run import Request
from maxbatch.engine.start import RunOptions, open_engine
from maxbatch.engine.trial_log import TrialLog
from maxbatch.environments.ensure import ensure_environment
from maxbatch.errors import UserError
from maxbatch.matrix.load import load_matrix
from maxbatch.metrics.size.search import Space
from maxbatch.sweep import SweepOptions, run_sweep
from maxbatch.trial.variables import trial_variables
from peers import double_and_bisect
from support import HERE, MIB, PAGES, ROOT, Quiet
from test_matrix import PAST_A_LIMIT

TF = {"tensorflow": "2.22.1"}
# The parameters, and the budget in MiB.
MODELS = {
    "pixelshuffler": ({"size": 64, "width": 16}, 200),
    "deeplab_aspp": ({"size": 96, "width": 8}, 256),
    "conv_classifier": ({"size": 64, "width": 8}, 128),
    "direct_call": ({"size": 96}, 512),
}
ENTRIES = {
    name: {"use": name, "params": params, "memory": f"{mib}MiB"}
    for name, (params, mib) in MODELS.items()
}


def write(work, models, environments=None, **top):
    matrix = {"device": "cpu", "environments": environments or {"e": TF}, "models": models, **top}
    return load_matrix(work.write("m.yaml", json.dumps(matrix)))


def searched(cell):
    """The outcomes of its search trials, those that were ended early included."""
    outcomes = [trial["outcome"] for trial in cell["trials"] if trial["purpose"] == "search"]
    return outcomes + ["cut short"] * len(cell["cut_short"])


def peer(work, matrix, *, one_process):
    (spec,), outcomes = matrix.cells, []
    budget = spec.model.memory.size
    with ensure_environment(matrix, spec.environment, "cpu", datetime.now(UTC)) as ready:
        variables = trial_variables(ready, choose_device("cpu"), {"PYTHONHASHSEED": "0"}, {})
        script = Path(__file__).with_name("peer.py")
        command = [
            ready.python,
            script,
            spec.model.file,
            json.dumps(spec.model.params),
            str(budget),
        ]
        with contextlib.ExitStack() as stack:
            processes = []

            def fits(size):
                if not processes or processes[-1].poll() is not None:
                    pipes = {"stdin": -1, "stdout": -1, "stderr": subprocess.DEVNULL, "bufsize": 0}
                    started = subprocess.Popen(
                        command, env=variables | {"PYTHONPATH": str(ROOT / "harness")}, **pipes
                    )
                    processes.append(stack.enter_context(started))
                    stack.callback(started.kill)
                processes[-1].stdin.write(b"%d\n" % size)
                answer = processes[-1].stdout.readline()
                outcomes.append(answer == b"fit\n")
                if not (one_process and answer):  # oneDNN can crash where it is refused memory
                    processes[-1].kill()
                    processes[-1].wait()
                return outcomes[-1]

            low, _ = double_and_bisect(fits, Space(budget, 65536, resolution=matrix.resolution))
    return {"max": low, "trials": len(outcomes), "failing": outcomes.count(False)}


SECONDS = defaultdict(dict)  # by method and model


@pytest.mark.parametrize("method", ["maxbatch", "a process per trial", "one process"])
@pytest.mark.parametrize("model", MODELS)
def test_speed(benchmark, tf_work, model, method):
    matrix = write(tf_work, {model: ENTRIES[model]})
    tf_work.run("env", "build", "m.yaml")
    answers = []

    def ours():
        tf_work.run("sweep", "m.yaml", "--out", f"out{len(answers)}")
        (cell,) = tf_work.results(f"out{len(answers)}")["cells"]
        failing = sum(outcome != "fit" for outcome in searched(cell))
        counts = {"trials": len(searched(cell)), "failing": failing}
        return {"max": cell["max"], **counts, "profiles": len(cell["trials"]) - counts["trials"]}

    def once():
        alone = method == "one process"
        answers.append(ours() if method == "maxbatch" else peer(tf_work, matrix, one_process=alone))

    benchmark.group, benchmark.extra_info["rounds"] = model, answers
    benchmark.pedantic(once, rounds=3 if method == "maxbatch" else 1)
    SECONDS[method][model] = benchmark.stats["median"]
    print(model, method, f"{SECONDS[method][model]:.1f} s", answers)
    assert all(answer["max"] for answer in answers)


@pytest.mark.parametrize(("method", "least"), [("a process per trial", 5), ("one process", 3)])
def test_speed_against_the_peers(method, least):
    """It goes by the times that `test_speed` has just taken."""
    ratios = {model: SECONDS[method][model] / SECONDS["maxbatch"][model] for model in MODELS}
    print({model: round(ratio, 1) for model, ratio in ratios.items()})
    assert statistics.median(ratios.values()) >= least


@pytest.mark.parametrize(("measure", "most", "rounds"), [("max", 180, 1), ("need", 60, 3)])
def test_the_default_sweep(benchmark, tf_work, measure, most, rounds):
    matrix = yaml.safe_load((ROOT / "matrices/cpu.yaml").read_text())
    for entry in matrix["models"].values():
        entry["measure"] = [measure]
    tf_work.write("m.yaml", json.dumps(matrix))
    tf_work.run("env", "build", "m.yaml")
    folders = (f"out{number}" for number in itertools.count())
    benchmark.pedantic(
        lambda: tf_work.run("sweep", "m.yaml", "--out", next(folders)), rounds=rounds
    )
    runs = [tf_work.results(f"out{number}") for number in range(rounds)]
    trials = [len(searched(cell)) for run in runs for cell in run["cells"]]
    print(benchmark.stats["data"], [run.verdicts(measure) for run in runs], trials)
    assert benchmark.stats["median"] <= most
    assert statistics.median(trials) <= 4


def test_trials_from_cold_and_against_an_earlier_run(tf_work):
    write(tf_work, ENTRIES)
    cold = [len(searched(cell)) for cell in tf_work.sweep()["cells"]]
    tf_work.run("sweep", "m.yaml", "--out", "again", "--against", "out")
    again = tf_work.results("again")
    warm = [len(searched(cell)) for cell in again["cells"]]
    print(cold, warm, again.verdicts())
    assert statistics.median(cold) <= 4
    assert statistics.median(warm) <= 4


def test_the_bracket_is_near_the_edge_and_a_fork_does_not_move_it(tf_work):
    """The edge is the size that best parts fits from OOMs, when every size near it is tried."""
    few = {name: entry for name, entry in ENTRIES.items() if name != "conv_classifier"}
    matrix = write(tf_work, few)
    forked = tf_work.sweep()["cells"]
    tf_work.run("sweep", "m.yaml", "--out", "fresh", MAXBATCH_FORK="0")
    fresh, errors = tf_work.results("fresh")["cells"], []
    scan = RunOptions(tf_work.folder / "scan")
    with open_engine(matrix, matrix.cells, scan, Quiet()) as (engine, _):
        for spec, one, other in zip(matrix.cells, forked, fresh, strict=True):
            sizes = range(int(one["max"] * 0.88), int(one["first_oom"] * 1.12) + 1)
            probes = [OneTrial(size) for size in sizes]
            engine.compare(Request([spec], [], probes))
            fits = [probe.trial(engine.cells[spec.id]).outcome == "fit" for probe in probes]
            edge = sizes[0] - 1 + sum(fits)
            print(spec.id, edge, one["max"], other["max"], "".join("." if f else "x" for f in fits))
            errors.append([abs(found["max"] / edge - 1) for found in (one, other)])
    assert all(statistics.median(column) <= 0.05 for column in zip(*errors, strict=True))


DENSE = {"use": "dense_3d", "memory": "128MiB", "params": {"length": 20}}


def verdicts_of_twenty(work, entry, environments=None):
    write(work, {f"m{n}": entry for n in range(20)}, environments)
    results = work.sweep()
    verdicts = Counter(results.verdicts().values())
    print(verdicts, sorted(cell["max"] for cell in results["cells"]))
    changes = sorted(each["need_change"] for each in results["comparisons"])
    print("changes in need:", changes)
    print("processes:", sorted(len(cell["need"]["processes"]) for cell in results["cells"]))
    print("search trials:", sorted(len(searched(cell)) for cell in results["cells"]))
    told = [c["need_change"] for c in results["comparisons"] if c["verdict"] != "inconclusive"]
    assert told == pytest.approx([statistics.median(changes)] * len(told), abs=0.03)
    return verdicts


@pytest.mark.parametrize("model", ["direct_call", "dense_3d", "pixelshuffler"])
def test_twenty_comparisons_with_itself(tf_work, model):
    verdicts = verdicts_of_twenty(tf_work, ENTRIES.get(model, DENSE), {"a": TF, "b": TF})
    assert verdicts["regression"] + verdicts["improvement"] == 0
    assert verdicts["unchanged"] >= 19


def test_twenty_comparisons_with_15_percent_more_memory_a_sample(tf_work):
    larger = ENTRIES["direct_call"] | {"params": {"size": [96, 103]}, "compare": "size"}
    assert verdicts_of_twenty(tf_work, larger)["regression"] >= 19


# A reference model, which holds `extra` more bytes a sample all through its step.
HEAVIER = """
import runpy
import tensorflow as tf

def build(batch, extra, file, **params):
    step = runpy.run_path(file)["build"](batch, **params)
    held = tf.ones((batch, extra // 4))
    return lambda: (held, step())
"""


@pytest.mark.parametrize("model", ["dense_3d", "pixelshuffler"])
def test_twenty_comparisons_with_10_percent_more_memory_a_sample(tf_work, model):
    """Their needs vary by 25% with the order of ops, so no size always parts the two sides."""
    entry = DENSE | {"params": {"length": [20, 22]}, "compare": "length"}
    if model == "pixelshuffler":  # whose shapes have no step of 10%
        write(tf_work, {f"m{n}": ENTRIES[model] | {"measure": "need"} for n in range(3)})
        tf_work.run("sweep", "m.yaml", "--out", "first")
        lines = [p for cell in tf_work.results("first")["cells"] for p in cell["need"]["processes"]]
        extra = statistics.median_low(line["bytes_per_sample"] for line in lines) // 10
        params = MODELS[model][0] | {"extra": [0, extra], "file": str(ROOT / f"models/{model}.py")}
        tf_work.write("m.py", HEAVIER)
        entry = ENTRIES[model] | {"use": "m.py", "params": params, "compare": "extra"}
    verdicts = verdicts_of_twenty(tf_work, entry)
    assert verdicts["regression"] >= 19
    assert verdicts["unchanged"] == 0


def test_recording_a_trial_costs_the_same_at_10_and_at_1000_cells(work, monkeypatch):
    """Both the write alone, and all that the scheduler's thread does for one trial."""
    monkeypatch.setenv("MAXBATCH_CACHE", work.variables["MAXBATCH_CACHE"])
    record, costs = TrialLog.record, {}

    def timed(*arguments):
        began = time.perf_counter()
        record(*arguments)
        marks.append((time.perf_counter() - began, time.thread_time()))

    monkeypatch.setattr(TrialLog, "record", timed)
    work.write("m.py", PAGES)
    for cells in (10, 1000):
        marks, models = [], ", ".join(f"m{n}: {{use: m.py, limit: 3}}" for n in range(cells // 2))
        text = f"device: cpu\nmemory: 64MiB\nenvironments: {{a: {{{HERE}}}, b: {{{HERE}}}}}"
        matrix = load_matrix(work.write("m.yaml", f"{text}\nmodels: {{{models}}}"))
        run_sweep(matrix, SweepOptions(RunOptions(work.folder / f"out{cells}")), Quiet())
        writes, clock = zip(*marks, strict=True)
        between = [later - earlier for earlier, later in itertools.pairwise(clock)]
        costs[cells] = [round(statistics.median(each) * 1000, 2) for each in (writes, between)]
        print(cells, "cells: ms to write a trial, and of processor time in all:", costs[cells])
    assert all(large < 1.5 * small for small, large in zip(costs[10], costs[1000], strict=True))


def usage(work, *arguments):
    """The median seconds and the MiB of a command's own process."""
    script = (
        "import sys; from maxbatch import cli; code = cli.run(sys.argv[1:]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    seconds = []
    for _ in range(3):
        began = time.monotonic()
        output = work.run(*arguments, program=(sys.executable, "-c", script))
        seconds.append(time.monotonic() - began)
    return round(statistics.median(seconds), 2), int(output.split()[-1]) * 1024 // MIB


def test_checking_and_reporting_grow_in_step(work):
    stored = json.loads((ROOT / "results/example/sweep/results.json").read_bytes())
    found = {}
    for cells in (8, 104, 1000):
        write(
            work, {f"m{n}": ENTRIES["pixelshuffler"] for n in range(cells // 2)}, {"a": TF, "b": TF}
        )
        run = stored | {"planned": [], "cells": [], "comparisons": [], "scripts": []}
        for copy, key in itertools.product(range(cells // 8), ("cells", "comparisons", "scripts")):
            text = json.dumps(stored[key])
            for model in {cell["model"] for cell in stored["cells"]}:
                text = text.replace(f'"{model}', f'"n{copy}-{model}').replace(
                    f"repro-{model}", f"repro-{copy}-{model}"
                )
            run[key] += json.loads(text)
        work.write(f"run{cells}/results.json", json.dumps(run))
        found[cells] = usage(work, "check", "m.yaml"), usage(work, "report", f"run{cells}")
        size = (work.folder / f"run{cells}/report.html").stat().st_size
        print(cells, "cells: check and report, seconds and MiB:", *found[cells], f"{size:,} bytes")
    assert found[8][0][0] < 0.5
    assert size < 25e6
    for small, large in zip(
        *map(itertools.chain.from_iterable, (found[104], found[1000])), strict=True
    ):
        assert large <= 11 * small


@pytest.mark.parametrize(("text", "words"), PAST_A_LIMIT)
def test_past_a_limit_the_refusal_is_quick(work, text, words):
    gc.collect()  # or a collection of what earlier tests left could fall into this time
    path, start = work.write("m.yaml", text), time.process_time()
    with pytest.raises(UserError, match=words):
        load_matrix(path)
    assert time.process_time() - start < 0.5
