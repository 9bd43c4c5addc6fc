"""A model of TensorFlow's pool (BFC), through which a profile is replayed to predict the edge."""

import bisect
import math
from collections.abc import Sequence

from maxbatch.profile.scaling import Timeline
from maxbatch.units import MIB

ROUNDING = 256
# A free block is handed out whole, unless it is twice the request or this much larger.
MOST_PADDING = 128 * MIB
PRECISION = 0.005


def fits(timeline: Timeline, size: float, regions: Sequence[int]) -> bool:
    """Best fit, with neighbours merged as they are freed. Regions are never merged."""
    wanted = [math.ceil(round(each) / ROUNDING) * ROUNDING for each in timeline.sizes_at(size)]
    free: list[tuple[int, int]] = []  # length and address, in order
    starts: dict[int, int] = {}  # of each free block: its length by its address
    ends: dict[int, int] = {}  # and by its end
    held: dict[int, tuple[int, int]] = {}

    def add(address: int, length: int) -> None:
        bisect.insort(free, (length, address))
        starts[address] = ends[address + length] = length

    def remove(address: int, length: int) -> None:
        del (
            free[bisect.bisect_left(free, (length, address))],
            starts[address],
            ends[address + length],
        )

    for number, length in enumerate(regions):
        add(sum(regions[:number]) + number * ROUNDING, length)
    for _, takes, number in timeline.events:
        if not (asked := wanted[number]):
            continue
        if takes:
            if (place := bisect.bisect_left(free, (asked, 0))) == len(free):
                return False
            length, address = free[place]
            remove(address, length)
            if length >= 2 * asked or length - asked >= MOST_PADDING:
                add(address + asked, length - asked)
                length = asked
            held[number] = address, length
        else:
            address, length = held.pop(number)
            if after := starts.get(address + length, 0):
                remove(address + length, after)
            if before := ends.get(address, 0):
                remove(address - before, before)
            add(address - before, before + length + after)
    return True


def predicted_edge(timeline: Timeline, regions: Sequence[int], unpadded: float) -> int:
    """A size that fits with the next one failing. `unpadded` is the edge that the need gives."""
    high, gap = math.floor(unpadded) + 1, max(round(unpadded / 16), 1)
    while (low := max(high - gap, 0)) and not fits(timeline, low, regions):
        high, gap = low, 2 * gap
    while high - low > max(1, PRECISION * low):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(timeline, middle, regions) else (low, middle)
    return low
