"""Runs any program as the workload. The parent watches its memory."""

import os
import subprocess
import time
from typing import List

from .channel import Channel
from .lifeline import die_with_parent
from .protocol import Exited, Ready
from .resident import restart_high_water


def run_command(arguments: List[str], channel: Channel) -> Exited:
    hook = os.path.join(os.path.dirname(__file__), "hook")
    variables = dict(
        os.environ,
        PYTHONPATH=os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
        MAXBATCH_CHANNEL=channel.address(),
    )
    baseline, start = restart_high_water(), time.perf_counter()
    child = subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        env=variables,
        preexec_fn=die_with_parent,  # noqa: PLW1509 (this process has one thread)
    )
    channel.send(Ready(baseline))
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return Exited(code, seconds, usage.ru_maxrss * 1024)
