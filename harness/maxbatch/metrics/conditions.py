"""Whether two cells may be compared at all."""

from maxbatch.results.format import Cell, Leak, Timing

_MUST_MATCH = {
    "device": "kinds of device",
    "device_name": "devices",
    "budget_bytes": "budgets",
    "meter": "meters",
    "threads": "thread counts",
    "search": "searched parameters",
}


def why_not_comparable(before: Cell, after: Cell) -> str | None:
    for cell in (before, after):
        if not cell.status.has_result:
            return f"{cell.id} has no result: {cell.status}."
    return mismatch_reason(before, after)


def mismatch_reason(before: Cell, after: Cell) -> str | None:
    """The model's code is not among these: an edit to it is a change to be judged."""
    for field, words in _MUST_MATCH.items():
        if getattr(before, field) != getattr(after, field):
            return f"They were measured with different {words}."
    for name in before.params.keys() & after.params.keys() if before.model == after.model else ():
        values = before.params[name], after.params[name]
        # Text is private, so a stored run cannot say whether it was the same.
        if values[0] != values[1] and all(isinstance(value, int | float) for value in values):
            return "They were measured with different parameters."
    return None


def size_mismatch(before: Leak | Timing | None, after: Leak | Timing | None) -> str | None:
    if not before or not after:
        return "It was not measured at a size that fits in both."
    return "They were measured at different sizes." if before.size != after.size else None
