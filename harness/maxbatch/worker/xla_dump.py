"""What lies inside XLA's programs. The pool sees only one buffer for all of a program's tensors."""

import bisect
import glob
import itertools
import os
import re
from typing import Callable, Dict, List, NamedTuple, Set, Tuple

from .protocol import Block

_ASSIGNMENT = "-buffer-assignment.txt"
_ALLOCATION = re.compile(r"^allocation \d+: size (\d+)(.*)\n((?: value: .*\n)*)", re.M)
_VALUE = re.compile(r"value: <\d+ ([^\s{]+)(\{[\d,]*\})? .*?\(size=(\d+),offset=(\d+)\)")
_RANGE = re.compile(r"^ +([^\s{]+)(\{[\d,]*\}):(\d+)-(\d+)$", re.M)
_NAMED = re.compile(
    r'^ *(?:ROOT )?%?(\S+) = .*?metadata=\{(?:op_type="(.*?)" )?op_name="(.*?)"', re.M
)
PADDING = "gaps in XLA's buffer"

# Given an op's name and its type, which may be empty, the number of its site.
SiteOf = Callable[[str, str], int]


class Program(NamedTuple):
    buffer: int  # the bytes of all its temporary values
    values: List[Block]  # those, with times from 0 to 1
    gaps: Block  # what the buffer has over the most that they ever fill
    outputs: List[Block]


def dump_to(folder: str) -> None:
    """XLA reads its flags as it first starts."""
    flags = os.environ.get("XLA_FLAGS", ""), f'--xla_dump_to="{folder}" --xla_dump_hlo_as_text'
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()


def dumped(folder: str) -> Set[str]:
    return set(glob.glob(os.path.join(glob.escape(folder), "*" + _ASSIGNMENT)))


def _read(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def read_program(path: str, site_of: SiteOf) -> Program:
    """Later releases put the live ranges in a file of their own."""
    stem, text = path[: -len(_ASSIGNMENT)], _read(path)
    lives = _RANGE.findall(text + _read(stem + "-live-range.txt"))
    ranges = {(name, index): (int(start), int(end) + 1) for name, index, start, end in lives}
    ops = {name: (op_name, op) for name, op, op_name in _NAMED.findall(_read(stem + ".txt"))}
    length = max((end for _, end in ranges.values()), default=1)
    buffer, values, outputs = 0, [], []
    for size, kind, lines in _ALLOCATION.findall(text):
        ends: Dict[str, int] = {}  # by offset
        found = [(ranges.get((v[0], v[1] or "{}"), (0, length)), v) for v in _VALUE.findall(lines)]
        inside = []
        for (start, end), (name, _, taken, offset) in sorted(found):
            # A value that is written over its own operand begins as that one ends.
            begins = max(start, ends.get(offset, 0))
            if begins < end:
                ends[offset] = end
                site = site_of(*ops.get(name, ("", re.sub(r"[.\d]+$", "", name))))
                inside.append(Block(int(taken), begins / length, end / length, site))
        if "preallocated-temp" in kind:
            buffer += int(size)
            values += inside
        elif "live-out" in kind and "parameter" not in kind and inside:
            outputs.append(Block(int(size), 0, 1, inside[-1].site))
    most = max((level for _, level in _levels(values)), default=0)
    gaps = Block(max(buffer - most, 0), 0, 1, site_of("", PADDING), is_scratch=True)
    return Program(buffer, values, gaps, outputs)


def _levels(blocks: List[Block]) -> List[Tuple[float, int]]:
    """The bytes in use after each change, with its time."""
    changes = sorted([(b.start, b.size) for b in blocks] + [(b.end, -b.size) for b in blocks])
    return list(zip((at for at, _ in changes), itertools.accumulate(size for _, size in changes)))


def _fullest(levels: List[Tuple[float, int]], start: float, end: float) -> float:
    """The time of the highest level between the two."""
    inside = levels[bisect.bisect(levels, (start, -1)) : bisect.bisect(levels, (end, -1))]
    return max(inside, key=lambda level: level[1], default=(start, 0))[0]


def _placed(blocks: List[Block], start: float) -> List[Block]:
    """Between one event of the pool and the next."""
    return [
        b._replace(start=start + 0.1 + b.start / 4, end=start + 0.1 + b.end / 4) for b in blocks
    ]


def open_buffers(
    blocks: List[Block], unnamed: Set[int], programs: List[Program], steps: List[float]
) -> List[Block]:
    """The blocks, with each program's values in place of its buffer. `unnamed` sites have no layer.

    On a CPU the buffer may come from outside the pool. The largest program then goes at the peak.
    """
    if not programs:
        return []
    by_size = {program.buffer: program for program in programs if program.values}
    outputs = {each.size: each.site for program in programs for each in program.outputs}
    opened, levels = [], _levels(blocks)
    for block in blocks:
        program = by_size.get(block.size) if block.site in unnamed else None
        if program and block.start > steps[0]:
            moment = _fullest(levels, block.start, block.end)
            opened += _placed([*program.values, program.gaps], moment)
        else:
            is_output = block.site in unnamed and block.start > steps[0] and block.size in outputs
            opened.append(block._replace(site=outputs[block.size]) if is_output else block)
    largest = max(programs, key=lambda each: each.buffer + sum(b.size for b in each.outputs))
    sizes = {block.size for block in blocks if block.start >= steps[-1]}
    missing = [] if largest.buffer in sizes else [*largest.values, largest.gaps]
    missing += [each for each in largest.outputs if each.size not in sizes]
    return opened + _placed(
        missing, _fullest(levels, steps[-1], max((block.end for block in blocks), default=0))
    )
