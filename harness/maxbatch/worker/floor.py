"""How the lowest that memory ever gets again rises. The parent imports this too."""

from typing import List, Optional, Sequence, Tuple

# A leak grows by at least this much after warm-up. Caches and garbage commonly reach half of it.
LEAK_BYTES = 16 * 2**20
# Memory is quiet when it rises by no more than the larger of these in the last third of the run.
QUIET_BYTES, QUIET_PER_STEP = 2**20, 1024
LEAST_SAMPLES = 8
# The floor is read at these shares of the run. What comes before the first is warm-up.
FLOOR_MARKS = (0.25, 0.49, 0.73, 0.97)


def floors(at: Sequence[float], memory: Sequence[int]) -> Optional[List[Tuple[float, int]]]:
    """None where the samples are too few."""
    if len(at) < LEAST_SAMPLES:
        return None
    starts = {next(i for i, x in enumerate(at) if x >= mark * at[-1]) for mark in FLOOR_MARKS}
    found = [(at[start], min(memory[start:])) for start in sorted(starts)]
    return found if len(found) == len(FLOOR_MARKS) else None


def rate(first: Tuple[float, int], last: Tuple[float, int]) -> float:
    return (last[1] - first[1]) / (last[0] - first[0])
