"""Finds where an answer changes, when some answers cannot be had."""

from collections.abc import Callable, Sequence

# Whether the change is present. None where that cannot be told.
Answer = bool | None


def find_boundary(
    count: int, ask: Callable[[int, int], Answer], *, gallop: bool = False
) -> tuple[int, int]:
    """The change is absent at 0 and present at `count - 1`, and neither is asked about.

    Returns the last position without it and the first with it. All between them were skipped.
    `ask` gets a position, and about how many more it will get. `gallop` expects an early boundary.
    """
    low, high = 0, count - 1
    skipped: set[int] = set()
    while untried := [position for position in range(low + 1, high) if position not in skipped]:
        middle = (low + high) / 2
        aim = min(2 * low or 1, middle) if gallop and high == count - 1 else middle
        # Broken versions come in runs, so after a skip the next try is well away from it.
        skips = sum(low < position < high for position in skipped)
        aim += (-1) ** skips * (high - low) * min(skips, 3) / 8
        position = min(untried, key=lambda each: abs(each - aim))
        answer = ask(position, len(untried).bit_length())
        if answer is None:
            skipped.add(position)
        else:
            low, high = (low, position) if answer else (position, high)
    return low, high


def smallest_set(count: int, ask: Callable[[Sequence[int], int], Answer]) -> list[int]:
    """Of `count` differences that together carry a change, a set that does and needs each member.

    The likeliest should come first. Where a part cannot be told, it stays in.
    """
    needed: list[int] = []
    rest = count

    def with_the_first(length: int, left: int) -> Answer:
        return ask([*range(length), *needed], left + 1)

    while rest and not (needed and ask(needed, rest.bit_length())):
        rest, end = find_boundary(rest + 1, with_the_first, gallop=True)
        needed = [*range(rest, end), *needed]
    # A member that a broken mixture brought in may be a bystander.
    for member in list(needed) if len(needed) > 1 else ():
        without = [each for each in needed if each != member]
        needed = without if without and ask(without, 1) else needed
    return needed
