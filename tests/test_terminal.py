"""What a terminal and a CI log are shown while a run goes on."""

import contextlib
import os
import pty
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from maxbatch.engine import forecast
from support import HERE


def on_a_terminal(work, **variables):
    outer, inner = pty.openpty()
    variables = work.variables | {"TERM": "xterm", "CI": ""} | variables
    command = sys.executable, "-m", "maxbatch", "sweep", "m.yaml"
    said = b""
    with subprocess.Popen(command, cwd=work.folder, env=variables, stdout=inner, stderr=inner):
        os.close(inner)
        with contextlib.suppress(OSError):  # how a terminal says that its program has ended
            while part := os.read(outer, 2**16):
                said += part
    os.close(outer)
    return said.decode()


@pytest.mark.parametrize("ci", ["", "true"])
def test_a_terminal_is_redrawn_with_the_time_left_but_not_in_ci(work, ci):
    model = "import os, time\ndef build(batch):\n    time.sleep(0.3)\n"
    work.write("m.py", f"{model}    return lambda: b'x' * (batch * int(os.environ['MIB']) << 20)")
    environments = f"environments: {{e: {{{HERE}, env: {{MIB: [4, 8]}}}}}}"
    work.write(
        "m.yaml", f"device: cpu\nmemory: 64MiB\n{environments}\nmodels: {{m: {{use: m.py}}}}"
    )
    said = on_a_terminal(work, CI=ci)
    assert ("\x1b[2K" in said) == (not ci)
    assert ("m@e[MIB=8]: confirming with batch" in said) == bool(ci)
    assert ci or re.search("minutes? left", said)
    assert "maxbatch investigate results/m-" in said.splitlines()[-1]


def test_the_time_left_follows_the_pace(monkeypatch):
    told, clock = [], iter(range(100, 1000, 3))
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    ahead = forecast.Forecast(SimpleNamespace(time_left=told.append), later=5)
    ahead.expect(10)
    for kind in ["build"] * 2 + ["trial", "build"] * 6:  # the first downloads say nothing of it
        ahead.count(kind)
    assert told == [21, 18, 15, 15, 15]
