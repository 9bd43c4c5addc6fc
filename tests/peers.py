"""What other batch finders do: start at 2, double until a size fails, and bisect."""


def double_and_bisect(fits, space):
    """Returns the bracket. It stops at the same resolution as maxbatch's own search."""
    low, high = 0, None
    while (
        low < space.top
        if high is None
        else not (space.narrow(low, high) and (low or high == space.step))
    ):
        doubled = min(2 * (low or space.step), space.top)
        size = doubled if high is None else (low + high) // 2 // space.step * space.step
        low, high = (size, high) if fits(size) else (low, size)
    return low, high
