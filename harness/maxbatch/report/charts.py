"""Inline SVG, drawn by pygal and coloured by the page's own style sheet."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal
from markupsafe import Markup
from pygal.etree import etree

from maxbatch.metrics import METRICS
from maxbatch.metrics.need.estimate import is_apart
from maxbatch.metrics.step_time import stats
from maxbatch.results.format import Cell, Comparison, Trend
from maxbatch.units import MIB, show_bytes

Cells = Mapping[str, Cell]  # by label
Trends = Mapping[str, list[Trend]]  # by cell id
Points = list[tuple[float, float]]
Series = tuple[Points, str, dict[str, Any]]  # points, classes, pygal's options

COLOURS = 8
_STYLE = pygal.style.Style(label_font_size=12, major_label_font_size=12, title_font_size=12)
_BARE = {"js": [], "css": [], "show_legend": False, "style": _STYLE}
_COMMON = {**_BARE, "width": 480, "margin": 12, "max_scale": 6}
_LINE, _DOTTED, _RINGS = {"show_dots": False}, {"dots_size": 3}, {"stroke": False, "dots_size": 5}

_DIGITS = re.compile(r"(?<=\d\.\d)\d+")  # a tenth of a pixel is enough

etree.to_etree()  # the same output with and without lxml


class Figure(NamedTuple):
    svg: Markup
    caption: str = ""
    needs_legend: bool = True


def colour(index: int) -> str:
    return f"colour-{index % COLOURS}"


def figures(cells: Cells, trends: Trends) -> list[Figure]:
    """Every metric has a trend. A chart of its own is optional, and is listed here."""
    own = (figure for draw in (_bars, _peaks, _leaks, _times) for figure in draw(cells))
    return [*_trends(cells, trends), *own]


def _svg(chart: Any, description: str, classes: Sequence[str]) -> Markup:
    """Keep the drawing, and drop pygal's script, styles and tooltips. Text is escaped here."""
    root = chart.render_tree()
    for parent in list(root.iter()):
        for child in list(parent):
            unwanted = child.tag in ("defs", "desc", "title") or not isinstance(child.tag, str)
            if unwanted or child.get("class") in ("background", "plot tooltip-overlay"):
                parent.remove(child)
        parent.attrib = {key: _DIGITS.sub("", value) for key, value in parent.attrib.items()}
        names = parent.get("class", "").split()
        if names[:1] == ["series"]:
            parent.set("class", f"series {classes[int(names[1].removeprefix('serie-'))]}")
    root.attrib = {"viewBox": root.get("viewBox"), "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _plot(
    series: list[Series], x_title: str, y_title: str, caption: str, least_top: float = 0
) -> Iterator[Figure]:
    """Nothing, if there are no points."""
    if not (series := [each for each in series if each[0]]):
        return
    xs, ys = zip(*(point for points, _, _ in series for point in points), strict=True)
    top = max(least_top, *ys)
    chart = pygal.XY(**_COMMON, height=270, x_title=x_title, y_title=y_title)
    chart.config.range = min(0, *ys), top * 1.05 or 1
    chart.config.xrange = min(0, *xs), max(xs) * 1.02
    chart.config.order_min = 0 if top > 5 else None
    for points, _, options in series:
        chart.add("", points, **options)
    classes = [names for _, names, _ in series]
    yield Figure(_svg(chart, f"{y_title} against {x_title}", classes), caption)


def _bars(cells: Cells) -> Iterator[Figure]:
    rows = [(i, label, c) for i, (label, c) in enumerate(cells.items()) if c.max is not None]
    if not (largest := max((cell.max or 0 for _, _, cell in rows), default=0)):
        return
    rows.reverse()  # pygal draws upwards
    title, height = f"largest {rows[0][2].search} that fits", 70 + 40 * len(rows)
    chart = pygal.HorizontalBar(
        **_COMMON, height=height, range=(0, largest), order_min=0, truncate_label=-1, x_title=title
    )
    chart.x_labels = [f"{_shorten(label)}: {METRICS['max'].label(cell)}" for _, label, cell in rows]
    chart.add("", [{"value": cell.max, "node": {"class": colour(i)}} for i, _, cell in rows])
    yield Figure(_svg(chart, title, [""]), needs_legend=False)


def _shorten(label: str) -> str:
    return label if len(label) <= 26 else f"…{label[-25:]}"


def _peaks(cells: Cells) -> Iterator[Figure]:
    """A size that ran out of memory is a ring on the budget's line."""
    first = next(iter(cells.values()))
    budget = first.budget_bytes / MIB
    lines: list[Series] = []
    rings: list[Series] = []
    for index, cell in enumerate(cells.values()):
        trials = [t for t in cell.trials if t.purpose in ("profile", "search", "witness")]
        trials = [trial for trial in trials if not is_apart(cell, trial)]
        if peaks := {t.size: t.peak_bytes / MIB for t in trials if t.peak_bytes is not None}:
            lines.append((sorted(peaks.items()), colour(index), _DOTTED))
        if cell.first_oom:
            rings.append(([(cell.first_oom, budget)], f"oom {colour(index)}", _RINGS))
    if lines:
        widest = max(size for points, _, _ in lines + rings for size, _ in points) * 1.04
        cap: Series = [(0, budget), (widest, budget)], "budget", _LINE
        caption = f"○ out of memory ╌ budget, {show_bytes(first.budget_bytes)}"
        yield from _plot([cap, *lines, *rings], first.search, "peak, MiB", caption)


def memory_over_step(comparison: Comparison, before: Cell, after: Cell) -> Figure | None:
    """Both sides at one size. Under each lies the kind of layer that changed most."""
    size, kinds = comparison.need_size, [entry.kind for entry in comparison.growth[:1]]
    series: list[Series] = []
    for index, cell in enumerate((before, after)):
        if not (cell.use and cell.need and size):
            return None
        share = (size / cell.use.size) ** cell.need.power
        for curve in (each for each in cell.use.curves if not each.kind or each.kind in kinds):
            pairs = zip(curve.fixed_bytes, curve.growing_bytes, strict=True)
            levels = [(fixed + growing * share) / MIB for fixed, growing in pairs]
            width = 100 / max(len(levels) - 1, 1)
            points = [(number * width, level) for number, level in enumerate(levels)]
            if curve.kind:
                series.append(([(0, 0), *points, (100, 0)], f"part {colour(index)}", _LINE))
            else:
                series.append((points, colour(index), _LINE))
    caption = f"shaded: {kinds[0]}" if len(series) > 2 else ""
    y_title = f"MiB at {after.search} {size}"
    return next(_plot(series, "% of the step's allocations", y_title, caption), None)


def _leaks(cells: Cells) -> Iterator[Figure]:
    series: list[Series] = []
    for index, cell in enumerate(cells.values()):
        for trial in cell.trials_for("leak"):
            if cell.leak and trial.size == cell.leak.size and (samples := trial.samples):
                memory = samples.device if cell.leak.memory == "device" else samples.resident
                growth = ((each - memory[0]) / MIB for each in memory)
                series.append((list(zip(samples.at, growth, strict=False)), colour(index), _LINE))
    unit = "second" if next(iter(cells.values())).command else "step"
    return _plot(series, unit, "growth, MiB", "a line for each process", least_top=16)


def _times(cells: Cells) -> Iterator[Figure]:
    """The two processes of one round share a place, so that the machine's drift shows in both."""
    series: list[Series] = []
    places: dict[tuple[frozenset[str | None], int], float] = {}
    for index, cell in enumerate(cells.values()):
        points, rounds = [], Counter[str | None]()
        for trial in cell.trials:
            if trial.step_seconds and cell.time and trial.size == cell.time.size:
                rounds[trial.partner] += 1
                key = frozenset((cell.measurement_id, trial.partner)), rounds[trial.partner]
                place = places.setdefault(key, len(places) + 1)
                points.append((place, stats(trial.step_seconds).median * 1000))
        series.append((sorted(points), colour(index), _DOTTED))
    return _plot(series, "round", "step, ms", "the median of each process")


def _trends(cells: Cells, trends: Trends) -> Iterator[Figure]:
    """A ring marks a night on which a change showed."""
    for name, metric in METRICS.items():
        title, scale = metric.title(next(iter(cells.values()))) + metric.axis[0], metric.axis[1]
        series: list[Series] = []
        for index, cell in enumerate(cells.values()):
            for trend in (t for t in trends[cell.id] if t.metric == name and len(t.values) > 1):
                # Nights may be minutes or months apart, so they are drawn evenly, up to this one.
                nights = enumerate(trend.values, 1 - len(trend.values))
                points = [(float(night), value * scale) for night, value in nights]
                steps = [points[step.position] for step in trend.steps]
                series.append((_corners(points), colour(index), _LINE))
                series.append((steps, f"oom {colour(index)}", _RINGS))
        yield from _plot(series, "runs, up to this one", title, "○ a change")


def _corners(points: Points) -> Points:
    """Leaves out the middle of each level stretch."""
    threes = zip(points, points[1:], points[2:], strict=False)
    return [points[0], *(b for a, b, c in threes if not a[1] == b[1] == c[1]), points[-1]]
