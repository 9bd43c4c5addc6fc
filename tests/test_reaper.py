"""However maxbatch dies, nothing that a trial started is left."""

import json
import sys

import psutil
import pytest

from support import HERE, has_ended, wait_for

# Each helper is harder to trace back to the trial than the one before it.
MODEL = """
import ctypes, os, subprocess, sys, time

def build(batch):
    loose = {"start_new_session": True, "env": {}}
    pids = [subprocess.Popen(["/bin/sleep", "90"], **how).pid for how in ({}, loose)]
    orphan = ["/bin/sh", "-c", "/bin/sleep 90 >/dev/null & echo $!"]
    pids += [int(subprocess.check_output(orphan, **loose)), os.getpid()]
    with open("pids.partial", "w") as file:
        print(*pids, file=file)
    os.rename("pids.partial", "pids")
    if os.environ["WAIT"] == "native":
        mutex = ctypes.create_string_buffer(64)
        while True:  # the second time it blocks for ever, and no signal handler gets to run
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    time.sleep(90)

if __name__ == "__main__":
    build(1)
"""
COMMAND = f'command: [{json.dumps(sys.executable)}, m.py, "{{batch}}"]'


@pytest.mark.parametrize(
    ("model", "wait", "reaper_too"),
    [
        ("use: m.py", "python", False),
        ("use: m.py", "native", False),
        ("use: m.py", "python", True),
        (COMMAND, "native", False),
        (COMMAND, "native", True),
    ],
    ids=["model", "in native code", "with the reaper", "command", "command with the reaper"],
)
def test_kill_9_leaves_no_process_of_a_trial(work, model, wait, reaper_too):
    work.write("m.py", MODEL)
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 64MiB
        environments: {{a: {{{HERE}, env: {{WAIT: {wait}}}}}}}
        models: {{m: {{{model}, limit: 1}}}}
        """,
    )
    with work.start("sweep", "m.yaml", "--out", "out", TMPDIR=str(work.folder.parent)) as sweep:
        try:
            wait_for((work.folder / "pids").exists)
            family = psutil.Process(sweep.pid).children(recursive=True)
            if reaper_too:
                next(p for p in family if "reaper.py" in " ".join(p.cmdline())).kill()
        finally:
            sweep.kill()
    try:
        assert set(map(int, (work.folder / "pids").read_text().split())) <= {p.pid for p in family}
        wait_for(lambda: all(has_ended(process.pid) for process in family), seconds=10)
    finally:
        for process in family:
            if not has_ended(process.pid):
                process.kill()
