"""`command:` models."""

import subprocess
import sys

import pytest

from support import HERE, MIB

C_PROGRAM = r"""
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    size_t bytes = atol(words[1]) * MIB_PER_SAMPLE << 20;
    char *volatile pages = malloc(bytes);
    memset(pages, 1, bytes);
    return 0;
}
"""


def matrix(work, model, environments=f"{{e: {{{HERE}}}}}"):
    work.write("m.yaml", f"device: cpu\nenvironments: {environments}\nmodels:\n  m: {{{model}}}")


def test_a_c_program_is_measured(work):
    work.write("train.c", C_PROGRAM)
    for each, sizes in ((4, range(60, 65)), (8, range(30, 33))):  # a rebuilt program is stale
        subprocess.run(["cc", f"-DMIB_PER_SAMPLE={each}", "train.c"], cwd=work.folder, check=True)
        matrix(work, 'command: [./a.out, "{batch}"], memory: 256MiB')
        cell = work.sweep().cell("m@e")
        assert (cell["status"], cell["meter"]) == ("measured", "process")
        assert cell["max"] in sizes


def test_a_script_gets_its_arguments_as_text_and_its_imports_are_followed(work):
    script = """
        import sys, helper
        assert sys.argv[2:] == ["--note=$(touch pwned); {batch} *"], sys.argv
        pages = b"x" * (int(sys.argv[1]) * helper.MIB * 2**20)
    """
    work.write("train.py", script)
    work.write("helper.py", "MIB = 24")
    command = '[python, train.py, "{batch}", "--note={note}"]'
    matrix(
        work, f'command: {command}, params: {{note: "$(touch pwned); {{batch}} *"}}, memory: 128MiB'
    )
    assert work.sweep().cell("m@e")["max"] in (4, 5)
    work.write("helper.py", "MIB = 48")
    assert work.sweep().cell("m@e")["max"] == 2
    assert not (work.folder / "pwned").exists()


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("echo bad shape; exit 1", "limited"),
        ("kill -SEGV $$", "limited"),
        ("echo std::bad_alloc >&2; kill -ABRT $$", "measured"),
        ("echo std::bad_alloc; yes 'a.cc:1] InUse at 7f' | head -30000; kill -SEGV $$", "measured"),
        ("echo malloc: Cannot allocate memory; exit 1", "measured"),
        ("echo skipped a batch after MemoryError; exit 0", "measured"),
    ],
)
def test_it_is_judged_by_its_status_and_output(work, ending, status):
    work.write("run.sh", f'if [ "$1" -gt 2 ]; then {ending}; fi')
    matrix(work, 'command: [sh, run.sh, "{batch}"], limit: 3, memory: 64MiB')
    assert work.sweep().cell("m@e")["status"] == status


def test_a_missing_program_has_failed(work):
    matrix(work, 'command: [no-such-program, "{batch}"], memory: 64MiB')
    assert "FileNotFoundError" in work.sweep(code=3).cell("m@e")["reason"]
    assert "no-such-program" in work.output


def test_its_leak_is_in_bytes_a_second(work):
    script = """
        import time
        start, kept = time.monotonic(), []
        while True:
            while len(kept) < 20 * (time.monotonic() - start):
                kept.append(b"x" * 2**20)
            time.sleep(0.01)
    """
    work.write("serve.py", script)
    matrix(
        work,
        f"command: ['{sys.executable}', serve.py], measure: [leak], duration: 3, memory: 256MiB",
    )
    leak = work.sweep().cell("m@e")["leak"]
    assert (leak["verdict"], leak["bytes_per_step"]) == ("leak", None)
    assert leak["bytes_per_second"] == pytest.approx(20 * MIB, rel=0.2)
