"""Sizes, changes and durations as people read them."""

MIB = 2**20
GIB = 2**30


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(count) < 1024 or unit == "TiB":
            break
        count /= 1024
    digits = 0 if abs(count) >= 100 else 1 if abs(count) >= 10 else 2
    return f"{round(count, digits):g} {unit}"


def show_change(change: float) -> str:
    """Never rounds a loss up to all of it."""
    if -1 < change < -0.995:
        return f"{max(change, -0.999):+.1%}"
    return f"{change:+.0%}" if round(change, 2) else "0%"


def show_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


def show_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
