"""The page's pictures as figures. templates/pictures.html.j2 draws them.

Places are shares of the picture, so that it stretches to any width and its text keeps its size.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from maxbatch.metrics import METRICS
from maxbatch.metrics.need.estimate import is_apart
from maxbatch.metrics.step_time import stats
from maxbatch.profile.growth import MOVED_PEAK
from maxbatch.report.findings import ComparisonView
from maxbatch.results.format import Cell, Role, Trend
from maxbatch.units import MIB, show_bytes

Points = Sequence[tuple[float, float]]
Trends = Mapping[str, list[Trend]]  # by cell id

STYLES = 8
# A role under this share of the larger peak would not be seen in its bar.
LEAST_SLICE = 0.005


class Side(NamedTuple):
    """A cell as it is drawn."""

    label: str
    style: str
    cell: Cell


class Series(NamedTuple):
    points: Points
    style: str
    shape: Literal["line", "thin", "dots", "rings", "area"] = "line"  # only rings have no line
    label: str = ""

    @property
    def path(self) -> str:
        """In thousandths."""
        return "M" + " ".join(f"{x * 10:.0f} {y * 10:.0f}" for x, y in self.points)


class Plot(NamedTuple):
    """Its points and ticks are in percent, from the top left."""

    series: list[Series]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    x_title: str
    y_title: str
    caption: str

    @property
    def legend(self) -> dict[str, str]:
        return {each.label: each.style for each in self.series if each.label}


class Slice(NamedTuple):
    """Of the memory at the peak."""

    name: str
    style: str
    sizes: tuple[float, float]  # before and after


def sides_of(cells: Mapping[str, Cell]) -> list[Side]:
    return [Side(name, f"s{n % STYLES}", cell) for n, (name, cell) in enumerate(cells.items())]


def of_model(sides: list[Side], trends: Trends) -> list[Plot]:
    """Every metric has a trend. A plot of its own is optional, and is listed here."""
    own = (plot for draw in (_peaks, _leaks, _times) for plot in draw(sides))
    return [*(plot for name in METRICS for plot in _trends(sides, trends, name)), *own]


def of_finding(view: ComparisonView) -> Plot | None:
    """Its two sides, in the plot that says most of its metric."""
    sides = [
        Side(view.label(view.old), "old", view.old.cell),
        Side(view.label(view.new), "new", view.after),
    ]
    if draw := {"leak": _leaks, "time": _times}.get(view.metric.name):
        return next(draw(sides), None)
    return next(itertools.chain(_memory_over_step(view, sides), _peaks(sides)), None)


def of_pile(cell: Cell) -> Iterator[Plot]:
    return _leaks([Side(cell.environment, "new", cell)])


def course_of(view: ComparisonView, trends: Trends) -> Plot | None:
    return next(_trends([Side("", "new", view.after)], trends, view.metric.name), None)


def sparkline(trend: Trend) -> list[Series]:
    """It starts at zero, so that noise looks small."""
    if not (plot := next(_plot(_course(trend, "ink", ""), "", "", ""), None)):
        return []
    under = [(0, 100), *plot.series[0].points, (100, 100)]
    return [Series(under, "ink", "area"), *plot.series]


def slices(view: ComparisonView) -> list[Slice]:
    """What each side holds at its peak, by role. What changed most is set apart, and comes last."""
    old, new, size = view.old.cell.use, view.after.use, view.comparison.need_size
    if not (old and new and size):
        return []
    # Two peaks at different moments differ in tensors of every role.
    top = view.grown if view.grown and view.grown.name != MOVED_PEAK else None
    found = []
    for role in get_args(Role):
        was, now = (sum(p.at(size) for p in use.at_peak if p.role == role) for use in (old, new))
        if top and top.role == role:
            was, now = max(was - top.before_bytes, 0), max(now - top.after_bytes, 0)
        found.append(Slice(f"other {role}" if top and top.role == role else role, role, (was, now)))
    if top:
        found.append(Slice(top.name, "grown", (top.before_bytes, top.after_bytes)))
    least = LEAST_SLICE * sum(max(each.sizes) for each in found)
    return [each for each in found if max(each.sizes) > least]


def _ticks(low: float, high: float, *, whole: bool) -> list[float]:
    """Up to six round numbers, from `low` to `high`."""
    least = max((high - low) / 5, whole)
    steps = (each * 10 ** math.floor(math.log10(least)) for each in (1, 2, 5, 10))
    step = next(each for each in steps if each >= least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _plot(
    series: Iterable[Series], x_title: str, y_title: str, caption: str, least_top: float = 0
) -> Iterator[Plot]:
    """Nothing, if there are no points. Below zero, x counts back."""
    if not (series := [each for each in series if each.points]):
        return
    xs, ys = zip(*(point for each in series for point in each.points), strict=True)
    left, bottom = min(0, *xs), min(0, *ys)
    right, top = max(left + 1, *xs), max(least_top, *ys) * 1.08 or 1

    def place(x: float, y: float) -> tuple[float, float]:
        shares = (x - left) / (right - left), (top - y) / (top - bottom)
        return round(100 * shares[0], 1), round(100 * shares[1], 1)

    yield Plot(
        [each._replace(points=list(itertools.starmap(place, each.points))) for each in series],
        {place(x, 0)[0]: f"{abs(x):,.0f}" for x in _ticks(left, right, whole=True)},
        {place(0, y)[1]: f"{y:,.10g}" for y in _ticks(bottom, top, whole=top > 5)},
        x_title,
        y_title,
        caption,
    )


def _peaks(sides: list[Side]) -> Iterator[Plot]:
    """A size that ran out of memory is a ring on the budget's line."""
    first = sides[0].cell
    budget = first.budget_bytes / MIB
    lines, rings = [], []
    for label, style, cell in sides:
        trials = [t for t in cell.trials if t.purpose in ("profile", "search", "witness")]
        trials = [trial for trial in trials if not is_apart(cell, trial)]
        if peaks := {t.size: t.peak_bytes / MIB for t in trials if t.peak_bytes is not None}:
            lines.append(Series(sorted(peaks.items()), style, "dots", label))
        if cell.first_oom:
            rings.append(Series([(cell.first_oom, budget)], style, "rings", label))
    if lines:
        widest = max(size for each in lines + rings for size, _ in each.points) * 1.04
        limit = f"the budget, {show_bytes(first.budget_bytes)}"
        cap = Series([(0, budget), (widest, budget)], "budget", label=limit)
        yield from _plot([*lines, cap, *rings], first.search, "peak, MiB", "○ out of memory")


def _memory_over_step(view: ComparisonView, sides: list[Side]) -> Iterator[Plot]:
    """Both sides at one size. Under each lies the kind of layer that changed most."""
    size, kinds = view.comparison.need_size, [entry.kind for entry in view.comparison.growth[:1]]
    series = []
    for label, style, cell in sides:
        if not (cell.use and cell.need and size):
            return
        share = (size / cell.use.size) ** cell.need.power
        for curve in (each for each in cell.use.curves if not each.kind or each.kind in kinds):
            pairs = zip(curve.fixed_bytes, curve.growing_bytes, strict=True)
            levels = [(fixed + growing * share) / MIB for fixed, growing in pairs]
            width = 100 / max(len(levels) - 1, 1)
            points = [(number * width, level) for number, level in enumerate(levels)]
            if curve.kind:
                series.append(Series([(0, 0), *points, (100, 0)], style, "area"))
            else:
                series.append(Series(points, style, label=label))
    caption = f"shaded: {kinds[0]}" if len(series) > 2 else ""
    y_title = f"Through one step at {view.after.search} {size}, MiB"
    yield from _plot(series, "% of the step's allocations", y_title, caption)


def _leaks(sides: list[Side]) -> Iterator[Plot]:
    series = []
    for label, style, cell in sides:
        for trial in cell.trials_for("leak"):
            if cell.leak and trial.size == cell.leak.size and (samples := trial.samples):
                memory = samples.device if cell.leak.memory == "device" else samples.resident
                growth = ((each - memory[0]) / MIB for each in memory)
                points = list(zip(samples.at, growth, strict=False))
                collected = Series(points, "collected", label="with garbage collected")
                series.append(collected if trial.collects else Series(points, style, "thin", label))
    unit = "second" if sides[0].cell.command else "step"
    return _plot(series, unit, "growth, MiB", "a line for each process", least_top=16)


def _times(sides: list[Side]) -> Iterator[Plot]:
    """The two processes of one round share a place, so that the machine's drift shows in both."""
    series = []
    places: dict[tuple[frozenset[str | None], int], float] = {}
    for label, style, cell in sides:
        points, rounds = [], Counter[str | None]()
        for trial in cell.trials:
            if trial.step_seconds and cell.time and trial.size == cell.time.size:
                rounds[trial.partner] += 1
                key = frozenset((cell.measurement_id, trial.partner)), rounds[trial.partner]
                place = places.setdefault(key, len(places) + 1)
                points.append((place, stats(trial.step_seconds).median * 1000))
        series.append(Series(sorted(points), style, "dots", label))
    return _plot(series, "round", "step, ms", "the median of each process")


def _trends(sides: list[Side], trends: Trends, name: str) -> Iterator[Plot]:
    series = [
        each
        for label, style, cell in sides
        for trend in trends[cell.id]
        if trend.metric == name
        for each in _course(trend, style, label)
    ]
    title = METRICS[name].title(sides[0].cell) + METRICS[name].axis[0]
    return _plot(series, "runs before this one", title, "○ a change")


def _course(trend: Trend, style: str, label: str) -> list[Series]:
    """Nights may be minutes or months apart, so they are drawn evenly. A ring marks a change."""
    if len(trend.values) < 2:
        return []
    nights, scale = enumerate(trend.values, 1 - len(trend.values)), METRICS[trend.metric].axis[1]
    points = [(float(night), value * scale) for night, value in nights]
    # The middle of a level stretch adds nothing to its line.
    threes = zip(points, points[1:], points[2:], strict=False)
    corners = [points[0], *(b for a, b, c in threes if not a[1] == b[1] == c[1]), points[-1]]
    steps = [points[step.position] for step in trend.steps]
    return [Series(corners, style, label=label), Series(steps, style, "rings")]
