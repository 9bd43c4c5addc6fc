"""Has the kernel refuse every write outside some folders, from native code and children too."""

import ctypes
import os
import struct
from typing import Iterable

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446  # the same numbers on every architecture
_NO_NEW_PRIVILEGES = 38
# Writing, removing, making anything and moving it: bit 1, and bits 4 to 13. Truncating came later.
_CHANGES, _TRUNCATING = 0b11_1111_1111_0010, 1 << 14


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """It holds for this thread and those that it starts. Before Linux 5.19 it does nothing."""
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE, None, ctypes.c_size_t(0), 1)
    if version < 2:  # the first version would forbid every move between two folders
        return
    rights = _CHANGES | (_TRUNCATING if version >= 3 else 0)
    rules = libc.syscall(_CREATE, struct.pack("Q", rights), ctypes.c_size_t(8), 0)
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.syscall(_RESTRICT, rules, 0)
    os.close(rules)
