"""`maxbatch explain`, on logs that real trials print."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from maxbatch.oom.explain import explain
from support import MIB, ROOT

# Recorded from TensorFlow under a CPU budget of 64 MiB, by tests/stored/record_logs.py.
LOGS = {
    name: (ROOT / f"tests/stored/{name}.log").read_text()
    for name in ("full", "fragmented", "too_large", "training")
}


def wrapped(text):
    return "\n".join(
        line[at : at + 80].rstrip() for line in text.splitlines() for at in range(0, len(line), 80)
    )


PASTINGS = {
    "wrapped": lambda text: wrapped(text).encode(),
    "reflowed": lambda text: "\n".join(
        textwrap.fill(line, 60) for line in text.splitlines()
    ).encode(),
    "joined": lambda text: " ".join(text.split()).encode(),
    "coloured": lambda text: (
        text.replace("OOM", "\x1b[1;31mOOM\x1b[0m").replace("\n", "\x1b[K\n").encode()
    ),
    "stamped": lambda text: (
        wrapped("\n" + text).replace("\n", "\r\n2026-01-02T03:04:05.6789012Z ").encode()
    ),
    "powershell": lambda text: wrapped(text).replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "notepad": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"café\n{text}".encode("latin-1", "replace"),
}


def run(content, *options, before=""):
    script = f"import sys; {before}from maxbatch.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "explain", *options],
        input=content,
        capture_output=True,
        check=True,
    )
    return done.stdout.decode()


@pytest.mark.parametrize(("cause", "mib"), [("full", 8), ("fragmented", 16), ("too_large", 100)])
def test_the_three_ways_to_run_out(cause, mib):
    found = explain([LOGS[cause]]).autopsy
    assert (found.cause, found.requested_bytes, found.limit_bytes) == (cause, mib * MIB, 64 * MIB)
    assert len(found.map) == 100
    if cause != "too_large":
        assert found.largest[0].bytes == 8 * MIB


def test_the_op_and_its_pass_are_named():
    found = explain([LOGS["training"]]).autopsy
    assert (found.op.startswith("gradient_tape/"), found.during) == (True, "backward")


@pytest.mark.parametrize("pasting", PASTINGS)
def test_a_log_reads_the_same_however_it_was_pasted(pasting):
    pasted = json.loads(run(PASTINGS[pasting](LOGS["training"]), "-", "--json"))
    clean = explain([LOGS["training"]]).autopsy.model_dump(exclude={"lines"})
    assert (pasted["verdict"], {key: pasted[key] for key in clean}) == ("oom", clean)


@pytest.mark.parametrize("size", [7, 1000])
def test_a_message_that_straddles_two_blocks_is_found(size):
    text = LOGS["too_large"].splitlines()[-1]
    blocks = ["x" * 5000 + text[:size], text[size:]]
    assert explain(blocks).autopsy.requested_bytes == 100 * MIB


def test_without_the_dump_it_says_that_it_cannot_tell():
    assert "cannot tell a full pool" in run(LOGS["full"].splitlines()[-1].encode())


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        ("bytearray(2**50)", "oom"),
        ("import mmap; mmap.mmap(-1, 2**50)", "oom"),
        ("try: 1 / 0\nexcept MemoryError: pass", "not_oom"),
        ("assert 'CUDA out of memory' in ''", "not_oom"),
        ("files = [open('/dev/null') for _ in range(10**7)]", "not_oom"),
        ("import os; os.kill(os.getpid(), 9)", "ambiguous"),
    ],
)
def test_what_real_programs_print_as_they_die(work, program, verdict):
    file = work.write("program.py", program)
    command = ["bash", "-c", 'ulimit -n 64; "$0" "$1"; true', sys.executable, file]
    assert (
        explain(
            [subprocess.run(command, capture_output=True, text=True, check=True).stderr]
        ).verdict
        == verdict
    )


def test_it_needs_nothing_that_only_linux_has():
    blocked = (
        "sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'resource', 'psutil', 'pynvml'])); "
    )
    assert "The pool was fragmented" in run(LOGS["fragmented"].encode(), before=blocked)


@pytest.mark.slow
def test_two_hundred_megabytes(work):
    chatter = (
        "2026-01-02 03:04:05.678901: I step 12345, loss 0.123456, 321 samples a second\n" * 13000
    )
    with (work.folder / "big.log").open("w") as log:
        log.writelines([chatter] * 200)
        log.write(LOGS["full"])
    before = sum(os.times()[2:4])
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "
    output = run(b"", work.folder / "big.log", before=report)
    (work.folder / "big.log").unlink()
    assert "The pool was full" in output
    assert sum(os.times()[2:4]) - before < 15
    assert int(output.split("VmHWM:")[1].split()[0]) * 1024 < 150 * MIB


def test_lines_are_quoted_whole_whatever_ends_them():
    assert (
        explain([LOGS["training"].replace("\n", "\r")]).autopsy
        == explain([LOGS["training"]]).autopsy
    )
