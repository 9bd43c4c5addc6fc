"""Whatever goes wrong, no finished trial is lost and no process is left."""

import json
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from support import HERE, PAGES, has_ended, wait_for

# Each trial leaves two children, of which one has left the process group.
MODEL = """
import os, subprocess, time

def build(batch):
    for detached in (False, True):
        child = subprocess.Popen(["sleep", "600"], start_new_session=detached)
        with open("pids", "a") as pids:
            print(child.pid, os.getpid(), file=pids)
    time.sleep(0.1)
    return lambda: b"x" * (batch * int(os.environ["MIB"]) << 20)
"""
MATRIX = f"""
device: cpu
memory: 64MiB
environments: {{a: {{{HERE}, env: {{MIB: 6}}}}, b: {{{HERE}, env: {{MIB: 12}}}}}}
models: {{m: {{use: m.py}}, n: {{use: m.py, memory: 52MiB}}}}
"""


def nothing_is_left(work):
    return wait_for(
        lambda: all(map(has_ended, map(int, (work.folder / "pids").read_text().split()))), 10
    )


@pytest.mark.slow
def test_killed_at_twenty_random_moments(work):
    work.write("m.py", MODEL), work.write("m.yaml", MATRIX), work.write("pids", "")
    moments, kills, finished = random.Random(0), 0, []
    while kills < 20 or not finished:
        before = work.journal()
        with work.start("sweep", "m.yaml", "--out", "out") as process:
            process.stdout.readline()
            if kills < 20:
                time.sleep(moments.uniform(0, 1.2))
                process.kill()
            process.communicate()
        assert nothing_is_left(work)
        assert work.journal()[: len(before)] == before
        kills += process.returncode == -signal.SIGKILL
        if process.returncode == 0:
            finished.append(work.results())
            kept = sum(len(cell["trials"]) for cell in finished[-1]["cells"])
            assert kept == len(work.journal())
            (work.folder / "out").rename(work.folder / f"out{len(finished)}")
    for results in finished:
        assert results.verdicts() == {"m@b": "regression", "n@b": "regression"}
        for cell in results["cells"]:
            ran = [(trial["purpose"], trial["size"], trial["seed"]) for trial in cell["trials"]]
            assert len(ran) == len(set(ran))


@pytest.mark.slow
def test_a_full_disk(work):
    """A limit on a file's size fails a write just as a full disk does, and needs no mount."""
    work.write("m.py", MODEL), work.write("m.yaml", MATRIX)
    work.run("sweep", "m.yaml", "--out", "out", "--model", "m", "--env", "a")
    room = (work.folder / "out/.private/journal.jsonl").stat().st_size * 2
    done = subprocess.run(
        [sys.executable, "-Bm", "maxbatch", "sweep", "m.yaml", "--out", "out"],
        cwd=work.folder,
        env=work.variables,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        check=False,
    )
    assert (done.returncode, b"Traceback" in done.stderr) == (2, False), done.stderr.decode()
    assert b"journal.jsonl'. Make room" in done.stderr
    assert nothing_is_left(work)
    kept = work.journal()
    assert set(work.sweep().verdicts().values()) == {"regression"}
    assert work.journal()[: len(kept)] == kept


def test_an_index_that_goes_away_between_resolving_and_installing(work, index):
    index.publish("lib", "1.0.0", "2024-01-01")
    work.write("m.py", PAGES)
    work.write(
        "m.yaml",
        "device: cpu\nenvironments: {e: {packages: {lib: 1.0.0}}}\n"
        "models: {m: {use: m.py, limit: 1}}",
    )
    work.run("env", "build", "m.yaml")
    work.run("env", "prune", "--days", "0")
    index.down = True
    assert work.sweep(code=3, UV_NO_CACHE="1").cell("m@e")["status"] == "unavailable"
    assert "503" in work.output
    assert not list(work.folder.parent.glob("the cache/environments/*"))
    index.down = False
    assert work.sweep().cell("m@e")["status"] == "at_limit"


@pytest.mark.slow
def test_a_worker_that_prints_a_gigabyte(work):
    flood = """
        import os

        def build(batch):
            for _ in range(1024):
                os.write(1, b"x" * 2**20)
            os._exit(1)
    """
    work.write("m.py", flood)
    work.write(
        "m.yaml",
        f"device: cpu\nenvironments: {{e: {{{HERE}}}}}\nmodels: {{m: {{use: m.py, limit: 1}}}}",
    )
    most = 0
    with work.start("sweep", "m.yaml", "--out", "out") as process:
        threading.Thread(target=process.stdout.read).start()
        parent = psutil.Process(process.pid)
        while not has_ended(process.pid):
            most = max(most, parent.memory_info().rss)
            time.sleep(0.05)
    assert (process.returncode, 0 < most < 200 << 20) == (3, True)
    assert len(json.dumps(work.results())) < 100_000


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_an_install_at_once(work, how):
    work.write("m.py", PAGES)
    work.write("slow", "#!/bin/sh\necho $$ > pids\nexec sleep 600").chmod(0o755)
    work.write(
        "m.yaml", "device: cpu\nenvironments: {e: {interpreter: slow}}\nmodels: {m: {use: m.py}}"
    )
    pids = work.write("pids", "")
    with work.start("sweep", "m.yaml", "--out", "out") as process:
        wait_for(pids.read_text)
        process.send_signal(how)
        process.communicate(timeout=30)
    assert nothing_is_left(work)
