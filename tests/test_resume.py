"""The same command goes on where it stopped, and measures again only what is stale."""

import signal

import pytest

from support import HERE, has_ended, on_another_processor, wait_for

MODEL = """
import os, time

def build(batch):
    from parts import helper
    with open("log", "a") as log:
        print(os.environ["NAME"], batch, os.getpid(), file=log)
    while batch > 2 and os.path.exists("hold"):
        time.sleep(0.05)
    return lambda: b"x" * (batch * helper.MIB * 2**20)
"""
MATRIX = f"""
device: cpu
memory: 64MiB
environments:
  a: {{{HERE}, env: {{NAME: a}}}}
  b: {{{HERE}, env: {{NAME: b}}}}
models:
  m: {{use: m.py}}
"""


@pytest.fixture
def work(work):
    work.write("m.py", MODEL)
    work.write("parts/helper.py", "MIB = 6")
    work.write("copy/m.py", MODEL)
    work.write("copy/parts/helper.py", "MIB = 20")
    work.write("m.yaml", MATRIX)
    return work


def trials(work):
    """Takes the trials that ran since the last call, as (environment, size, pid)."""
    log = work.write("log", "") if not (work.folder / "log").exists() else work.folder / "log"
    rows = [line.split() for line in log.read_text().splitlines()]
    log.write_text("")
    return [(name, int(size), int(pid)) for name, size, pid in rows]


def measured(work):
    return {name for name, _, _ in trials(work)}


def test_only_what_changed_is_measured_again(work):
    first = work.sweep()
    assert measured(work) == {"a", "b"}
    assert work.sweep() == first
    work.write("m.yaml", "threshold: 10%\n" + MATRIX)
    work.sweep()
    assert measured(work) == set()
    work.write("m.yaml", MATRIX.replace("NAME: b", "NAME: c"))
    work.sweep()
    assert measured(work) == {"c"}
    work.write("m.yaml", MATRIX)
    assert (work.sweep()["cells"], measured(work)) == (first["cells"], set())


@pytest.mark.parametrize(
    ("file", "text", "largest"),
    [
        ("parts/helper.py", "MIB = 9", 7),
        ("m.py", MODEL.replace("helper.MIB", "12"), 5),
        ("m.yaml", MATRIX.replace("64MiB", "40MiB"), 6),
        ("m.yaml", MATRIX.replace("m.py", "copy/m.py"), 3),
    ],
)
def test_an_edit_makes_trials_stale(work, file, text, largest):
    assert work.sweep().cell("m@a")["max"] == 10
    work.write(file, text)
    assert [cell["max"] for cell in work.sweep()["cells"]] == [largest, largest]


def test_a_stale_cell_is_dropped_even_when_it_is_not_selected(work):
    work.sweep()
    work.write("parts/helper.py", "MIB = 9")
    results = work.sweep("--env", "a")
    assert ([cell["id"] for cell in results["cells"]], results["comparisons"]) == (["m@a"], [])


@pytest.mark.slow
@pytest.mark.parametrize("unlike", ["processor", "instructions"])
def test_a_run_from_another_device_is_stale(work, unlike):
    work.sweep()
    trials(work)
    work.sweep(program=on_another_processor(unlike))
    assert measured(work) == {"a", "b"}


@pytest.mark.slow
def test_a_new_thread_count_or_variable_is_another_key(work):
    work.sweep()
    for top, variables in [("threads: 2", {}), ("pass_env: [DATA]", {"DATA": "a"})]:
        trials(work)
        work.write("m.yaml", f"{top}\n{MATRIX}")
        work.sweep(**variables)
        assert measured(work) == {"a", "b"}


READS = {
    "open": "int(open('size.json').read())",
    "pathlib": "int(__import__('pathlib').Path('size.json').read_text())",
}


@pytest.mark.parametrize(
    "model",
    [
        "use: open.py",
        "use: pathlib_.py",
        "command: [python, run.py, '{batch}']",
        "command: [sh, -c, 'python run.py {batch}']",
        "command: [sh, run.sh, '{batch}', size.json]",
    ],
)
def test_a_settings_file_is_followed_and_what_trials_write_is_not(work, model):
    count = """
import os, subprocess
with open("log", "a") as log:
    print("a", 1, os.getpid(), file=log)
open("log").read()
subprocess.run(f"echo {os.getpid()} > by-a-child", shell=True)
open("by-a-child").read()
"""
    build = "def build(batch):\n    return lambda: b'x' * (batch * {} << 20)"
    work.write("open.py", count + build.format(READS["open"]))
    work.write("pathlib_.py", count + build.format(READS["pathlib"]))
    hold = "import sys, time\nheld = b'x' * (int(sys.argv[1]) * {} << 20)\ntime.sleep(0.1)"
    work.write("run.py", count + hold.format(READS["open"]))
    work.write(
        "run.sh",
        'echo a 1 $$ >> log; test $(($1 * $(cat "$2"))) -le 64 || { echo std::bad_alloc; exit 1; }',
    )
    work.write(
        "m.yaml",
        f"device: cpu\nmemory: 64MiB\nenvironments: {{a: {{{HERE}}}}}\nmodels: {{m: {{{model}}}}}",
    )
    work.write("size.json", "12")
    assert work.sweep().cell("m@a")["max"] in (4, 5)
    trials(work)
    work.sweep()
    assert trials(work) == []
    work.write("size.json", "24")
    assert work.sweep().cell("m@a")["max"] == 2


def test_a_settings_file_that_was_absent_is_noticed(work):
    optional = "try:\n    MIB = int(open('size').read())\nexcept OSError:\n    MIB = 6"
    work.write("parts/helper.py", optional)
    assert work.sweep().cell("m@a")["max"] == 10
    work.write("size", "12")
    assert work.sweep().cell("m@a")["max"] == 5


def test_a_settings_file_edited_during_a_sweep_is_not_mixed_in(work):
    work.write("size", "6")
    edit = "import os\nMIB = int(open('size').read())\nos.system('echo 12 > new; mv new size')"
    work.write("parts/helper.py", edit)
    assert "size changed during the sweep" in work.run("sweep", "m.yaml", "--out", "out", code=2)
    assert [cell["max"] for cell in work.sweep()["cells"]] == [5, 5]


def test_a_torn_line_of_the_journal_loses_nothing_else(work):
    first, journal = work.sweep(), work.folder / "out/.private/journal.jsonl"
    trials(work)
    whole = journal.read_bytes()
    journal.write_bytes(whole[: whole.rindex(b'{"kind":"trial"') + 60])
    assert work.sweep()["comparisons"] == first["comparisons"]
    assert len(trials(work)) == 1
    work.sweep()
    assert trials(work) == []


def test_each_trial_keeps_its_whole_log(work):
    work.write("parts/helper.py", "MIB = 6\nprint('first', 'x' * 10**6, 'last')")
    work.sweep("--env", "a")
    logs = [work.folder / "out/.private/logs" / entry.log_file for entry in work.journal()]
    assert {log.read_text() for log in logs} == {f"first {'x' * 10**6} last\n"}


def test_without_out_an_unfinished_run_is_resumed_and_a_finished_one_is_left(work):
    work.run("sweep", "m.yaml", "--env", "a")
    assert measured(work) == {"a"}
    work.run("sweep", "m.yaml")
    assert measured(work) == {"b"}
    assert len(list(work.folder.glob("results/*"))) == 1
    work.run("sweep", "m.yaml")
    assert len(list(work.folder.glob("results/*/report.html"))) == 2


@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_an_interrupted_sweep_leaves_no_worker_and_loses_no_trial(work, how, code):
    hold, log = work.write("hold", ""), work.write("log", "")
    with work.start("sweep", "m.yaml", "--out", "out", "--jobs", "1") as process:
        wait_for(lambda: len(log.read_text().splitlines()) == 2)
        assert "Another sweep" in work.run("sweep", "m.yaml", "--out", "out", code=2)
        process.send_signal(how)
        process.communicate()
    assert process.returncode == code
    finished, held = trials(work)
    assert wait_for(lambda: has_ended(held[2]))
    hold.unlink()
    assert work.sweep().verdicts() == {"m@b": "unchanged"}
    assert finished[:2] not in [trial[:2] for trial in trials(work)]


def test_a_model_edited_during_a_sweep_is_not_mixed_in(work):
    work.write("m.py", MODEL + "\nopen(__file__, 'a').write('#')\n")
    assert "changed during the sweep" in work.run("sweep", "m.yaml", code=2)


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("results.json", '{"format": 1, "id', "damaged"),
        ("results.json", '{"format": 99}', "Upgrade maxbatch"),
        ("results.json", '{"accuracy": 0.9}', "not a maxbatch run"),
        ("report.html", "mine", "but no run"),
    ],
)
def test_somebody_elses_file_is_never_overwritten(work, file, text, words):
    path = work.write(f"out/{file}", text)
    assert words in work.run("sweep", "m.yaml", "--out", "out", code=2)
    assert path.read_text() == text
