"""Imports TensorFlow once, and forks a worker for each trial before any device has started."""

import array
import gc
import importlib
import json
import os
import socket
import tempfile
from typing import Any, Dict, List, Tuple

from .bytecode import keeping_bytecode
from .cuda import has_cuda_started

MOST_REQUEST_BYTES = 2**17


def serve(descriptor: int) -> Dict[str, Any]:
    """Returns only in a forked worker, with its request. The server ends with its parent."""
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=descriptor)
    with keeping_bytecode():
        importlib.import_module("tensorflow").keras.backend  # noqa: B018 (it loads on first use)
    gc.collect()  # the imports have made one due, and each fork would pay for it
    line.send(json.dumps(_can_fork()).encode())
    while True:
        order, descriptors = _receive(line)
        if "reap" in order:
            status = os.waitpid(order["reap"], 0)[1]
            answer = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        else:
            answer = os.fork()
            if answer == 0:
                line.close()
                return _settle(order["scratch"], *descriptors)
        for each in descriptors:
            os.close(each)
        line.send(json.dumps(answer).encode())


def _can_fork() -> bool:
    """A fork copies one thread, and the locks that any other held stay shut for ever.

    NumPy's threads stop by themselves at the first fork. CUDA does not survive one.
    """
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    return len(os.listdir("/proc/self/task")) == 1 and not has_cuda_started()


def _receive(line: socket.socket) -> Tuple[Dict[str, Any], List[int]]:
    message, extras, _, _ = line.recvmsg(MOST_REQUEST_BYTES, socket.CMSG_LEN(64))
    if not message:
        os._exit(0)
    return json.loads(message), [each for _, _, data in extras for each in array.array("i", data)]


def _settle(scratch: str, question: int, log: int, channel: int) -> Dict[str, Any]:
    """Leave the worker as a new interpreter would have found itself."""
    os.setsid()
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    with os.fdopen(question) as file:
        return dict(json.load(file), channel=channel)
