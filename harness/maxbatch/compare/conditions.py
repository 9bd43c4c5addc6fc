"""Whether two cells may be compared at all."""

from maxbatch.results.format import Cell, Leak, Timing

_MUST_MATCH = {
    "device": "kinds of device",
    "device_name": "devices",
    "budget_bytes": "budgets",
    "meter": "meters",
    "threads": "thread counts",
    "model_hash": "model files",
    "search": "searched parameters",
}


def obstacle(before: Cell, after: Cell) -> str | None:
    """Why the two cannot be compared, if they cannot."""
    for cell in (before, after):
        if not cell.status.has_result:
            return f"{cell.id} has no result: {cell.status}."
    return unlike(before, after)


def unlike(before: Cell, after: Cell) -> str | None:
    for field, words in _MUST_MATCH.items():
        if getattr(before, field) != getattr(after, field):
            return f"They were measured with different {words}."
    if before.model == after.model and before.params != after.params:
        return "They were measured with different parameters."
    for path in sorted(before.imports.keys() & after.imports.keys()):
        if before.imports[path] != after.imports[path]:
            return f"They imported different versions of {path}."
    return None


def unlike_sizes(before: Leak | Timing | None, after: Leak | Timing | None) -> str | None:
    """Leaks and step time are compared at one size."""
    if not before or not after:
        return "No size fitted in both at which to measure it."
    return "They were measured at different sizes." if before.size != after.size else None
