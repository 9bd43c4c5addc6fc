"""A leak, garbage or a cache in plain words, with what piles up."""

from collections.abc import Callable

from maxbatch.results.format import Cell, Leak, Pile
from maxbatch.units import MIB, count, show_bytes

# A smaller rise that levels off is ordinary warm-up, and is not spoken of.
_NOTABLE_BYTES = 8 * MIB
# A type or a line is named when it has this share of the growth.
_NOTABLE_SHARE = 0.03
_MOST_TYPES = 3


def is_leftover(leak: Leak | None) -> bool:
    """Whether it has garbage, or a cache that is worth a word."""
    is_cache = leak and leak.verdict == "none" and (leak.piled_bytes or 0) >= _NOTABLE_BYTES
    return bool(is_cache or (leak and leak.verdict == "garbage"))


def _unit(cell: Cell) -> str:
    return "second" if cell.command else "step"


def amount(cell: Cell) -> str:
    if not (leak := cell.leak) or leak.verdict == "inconclusive":
        return "leak unclear"
    pace, height = f"{show_bytes(leak.rate)} a {_unit(cell)}", show_bytes(leak.piled_bytes or 0)
    if leak.verdict == "garbage":
        return f"{height} of garbage" + f" that grows by {pace}" * leak.is_rising
    if leak.verdict == "none":
        return f"{height} that levels off" if is_leftover(leak) else "nothing"
    return pace


def label(cell: Cell) -> str:
    if not cell.leak or cell.leak.verdict == "inconclusive":
        return amount(cell)
    if cell.leak.verdict == "leak":
        return f"leaks {amount(cell)}"
    return f"no leak, but {amount(cell)}" if is_leftover(cell.leak) else "no leak"


def sentence(cell: Cell) -> str:
    leak, unit = cell.leak, _unit(cell)
    if leak is None or leak.low is None or leak.high is None:
        return f"{label(cell)}: {(leak and leak.reason) or f'too few {unit}s to tell'}"
    runs = [run.at[-1] for run in cell.leak_samples()]
    memory = "resident" if leak.memory == "resident" else "GPU" if cell.command else "pool"
    grew = f"grew by {show_bytes(leak.low)} to {show_bytes(leak.high)} a {unit}"
    if is_leftover(leak):
        grew = "was still rising" if leak.is_rising else "had stopped rising"
    text = (
        f"{label(cell)} at {cell.search} {leak.size} ({memory} memory {grew}, in {len(runs)} "
        f"processes of {count(round(min(runs)), unit)} or more)"
    )
    if leak.ran_out_at:
        text += f"; the budget was gone at {unit} {leak.ran_out_at:,}"
    elif leak.exhausted_at:
        text += f"; at that rate the budget is gone near {unit} {leak.exhausted_at:,}"
    parts = [text, piles(cell), leak.reason]
    if leak.verdict == "garbage":
        parts.append("It waits for Python's collector, and gc.collect() between steps frees it")
    elif leak.verdict == "inconclusive" and not leak.reason:
        parts.append("It neither levelled off nor rose evenly. A longer 'duration' may settle it")
    return ". ".join([text, *(part[0].upper() + part[1:] for part in parts[1:] if part)])


def piles(cell: Cell) -> str:
    """A clause on what piles up, or none where nothing was counted."""
    leak = cell.leak
    if not leak or not leak.piles or not (leak.verdict == "leak" or is_leftover(leak)):
        return ""
    if leak.verdict == "none":  # it had stopped growing by the time that lines were traced
        held = _types(leak, leak.piled_bytes or 0, lambda pile: 1)
        return f"what stays is {held}" if held else "what stays is not among Python's objects"
    listed, traced = (
        sum(pile.bytes / pile.steps for pile in leak.piles if pile.by == by)
        for by in ("type", "place")
    )
    seen = max(listed, traced)
    whole = leak.rate if leak.verdict == "leak" else seen
    types = _types(leak, whole, lambda pile: pile.steps)
    places = [pile for pile in _notable(leak, whole, lambda p: p.steps) if pile.by == "place"]
    verb = "keeps" if leak.verdict == "leak" else "leaves"
    clauses = [f"each step {verb} {types}"] if types else []
    for pile in places[:1]:
        size = show_bytes(pile.bytes / pile.steps)
        clauses.append(f"Python allocates most at {pile.name} ({size} a step)")
    if seen < whole / 2:
        where = "native code or a child process"
        where = where if leak.memory == "resident" else "native code, in the framework's pool"
        clauses.append(f"most of it is held outside Python's objects, by {where}")
    elif listed < whole / 2 and leak.verdict == "leak":
        clauses.append("no object that Python can list holds it, which points to native code")
    return "; ".join(clauses)


def _notable(leak: Leak, whole: float, divisor: Callable[[Pile], int]) -> list[Pile]:
    least = _NOTABLE_SHARE * whole
    return [p for p in leak.piles if p.name and p.bytes / divisor(p) >= least > 0]


def _types(leak: Leak, whole: float, divisor: Callable[[Pile], int]) -> str:
    """A library's own class says more than one more kind of container, so one is always named."""
    found = [pile for pile in _notable(leak, whole, divisor) if pile.by == "type"]
    named = found[:_MOST_TYPES]
    if not any("." in pile.name for pile in named):
        named += [pile for pile in found if "." in pile.name][:1]
    texts = []
    for pile in named:
        number, size = pile.count / divisor(pile), show_bytes(pile.bytes / divisor(pile))
        if round(number) > 0:
            texts.append(f"{count(round(number), f'{pile.name} object')} ({size})")
        else:  # a container grows, or a new one comes only now and then
            texts.append(f"{size} in {pile.name} objects")
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))
