"""The process meter on what input pipelines do."""

import uuid
from pathlib import Path

import pytest

from support import PAGES
from test_own_scripts import sweep

# Each takes 12 MiB a sample, and the last two also start other interpreters.
MAPPED = """
import mmap
def build(batch):
    def step():
        with open("data.bin", "rb") as file, mmap.mmap(file.fileno(), 0, prot=1) as data:
            sum(data[::4096])
        len(b"x" * (batch * 12 << 20))
    return step
"""
WRITTEN = """
import os, time
def build(batch):
    def step():
        with open(f"/dev/shm/NAME-{os.getpid()}", "wb") as file:
            for _ in range(batch * 12):
                file.write(b"x" * 2**20)
        time.sleep(0.06)
    return step
"""
BLOCK = """
import os, time
from multiprocessing import shared_memory
def build(batch):
    block = shared_memory.SharedMemory(f"NAME-{os.getpid()}", True, batch * 12 << 20)
    block.buf[::4096] = b"x" * (block.size // 4096)
    return lambda: time.sleep(0.03 + 0 * block.size)
"""
SPAWNED = """
import multiprocessing, time
def load(size):
    held = b"x" * size
    time.sleep(0.08)
def build(batch):
    pool = multiprocessing.get_context("spawn").Pool(1)
    return lambda: pool.apply(load, [batch * 12 << 20])
"""


@pytest.mark.parametrize(
    ("model", "fits"),
    [(MAPPED, {4}), (WRITTEN, {4}), (BLOCK, {3, 4}), (SPAWNED, {2, 3})],
    ids=["mapped", "written", "block", "spawned"],
)
def test_what_is_memory_counts_once_and_none_is_left(work, model, fits):
    name = f"test-{uuid.uuid4().hex}"
    work.write("m.py", model.replace("NAME", name))
    with work.write("data.bin", "").open("wb") as data:
        data.truncate(100 << 20)
    (cell,) = sweep(work, "use: m.py, steps: 3, limit: 5", memory="54MiB")["cells"]
    assert (cell["status"], cell["max"] in fits) == ("measured", True), work.output
    assert list(Path("/dev/shm").glob(f"{name}*")) == []


def test_shared_memory_that_was_there_is_neither_counted_nor_removed(work):
    staged = Path(f"/dev/shm/test-{uuid.uuid4().hex}")
    staged.write_bytes(bytes(20 << 20))
    try:
        work.write(
            "m.py",
            f"kept = open('{staged}', 'r+b')\n{PAGES.replace('4))', '12))')}",
        )
        assert sweep(work, "use: m.py", memory="54MiB")["cells"][0]["max"] == 4
    finally:
        staged.unlink()  # it must still be there


def test_a_leak_in_a_loader_is_a_leak(work):
    work.write(
        "m.py",
        """
        import multiprocessing, time
        kept = []
        def load():
            kept.append(b"x" * 2**18), time.sleep(0.003)
        def build(batch):
            pool = multiprocessing.get_context("fork").Pool(1)
            return lambda: pool.apply(load)
        """,
    )
    model = "use: m.py, measure: [leak], duration: 1, params: {batch: 1}"
    (cell,) = sweep(work, model, memory="256MiB")["cells"]
    assert 0.9 < cell["leak"]["bytes_per_step"] / 2**18 < 1.2


@pytest.mark.parametrize(
    ("said", "code", "status"),
    [
        ("RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB", 0, "measured"),
        ("W0000 autotuner.cc:12] Out of memory while trying to allocate 9 bytes", 0, "at_limit"),
        ("Loading into Shared Memory\\nError: too few rows", 1, "limited"),
    ],
)
def test_a_command_is_judged_by_what_it_says_on_one_line(work, said, code, status):
    work.write("t.sh", f'[ "$1" -lt 3 ] || {{ printf "{said}"; exit {code}; }}')
    (cell,) = sweep(work, 'command: [sh, t.sh, "{batch}"], limit: 4')["cells"]
    assert cell["status"] == status
