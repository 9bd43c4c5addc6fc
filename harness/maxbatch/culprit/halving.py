"""Finds where an answer changes, when some answers cannot be had."""

from collections.abc import Callable, Sequence

# Whether the change is present. None where that cannot be told.
Answer = bool | None


def find_boundary(
    count: int,
    ask: Callable[[int, int, Sequence[int]], Answer],
    *,
    gallop: bool = False,
    likely: Sequence[int] = (),
) -> tuple[int, int]:
    """The change is absent at 0 and present at `count - 1`, and neither is asked about.

    Returns the last position without it and the first with it. All between them were skipped.
    `ask` gets a position, about how many more it will get, and those that may be the next.
    `gallop` expects an early boundary, and the `likely` positions go first.
    """
    skipped: set[int] = set()

    def choose(low: int, high: int) -> int | None:
        untried = [position for position in range(low + 1, high) if position not in skipped]
        middle = (low + high) / 2
        aim = min(2 * low or 1, middle) if gallop and high == count - 1 else middle
        # Broken versions come in runs, so after a skip the next try is well away from it.
        skips = high - low - 1 - len(untried)
        aim += (-1) ** skips * (high - low) * min(skips, 3) / 8
        nearest = min(untried, key=lambda each: abs(each - aim), default=None)
        return next((position for position in likely if position in untried), nearest)

    low, high = 0, count - 1
    while position := choose(low, high):
        upcoming = list(filter(None, [choose(low, position), choose(position, high)]))
        answer = ask(position, (high - low - 1).bit_length(), upcoming)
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

    def with_the_first(length: int, left: int, _: object) -> Answer:
        return ask([*range(length), *needed], left + 1)

    while rest and not (needed and ask(needed, rest.bit_length())):
        rest, end = find_boundary(rest + 1, with_the_first, gallop=True)
        needed = [*range(rest, end), *needed]
    # A member that a broken mixture brought in may be a bystander.
    for member in list(needed) if len(needed) > 1 else ():
        without = [each for each in needed if each != member]
        needed = without if without and ask(without, 1) else needed
    return needed
