"""Inline SVG, drawn by pygal and coloured by the page's own style sheet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import pygal
from markupsafe import Markup
from pygal.etree import etree

from maxbatch.metrics import METRICS
from maxbatch.metrics.step_time import stats
from maxbatch.results.format import Cell, Trend
from maxbatch.units import MIB, show_bytes

Cells = Mapping[str, Cell]  # by label
Series = tuple[list[tuple[float, float]], str, dict[str, Any]]  # points, classes, options

COLOURS = 8
_STYLE = pygal.style.Style(label_font_size=12, major_label_font_size=12, title_font_size=12)
_COMMON = {"js": [], "css": [], "show_legend": False, "width": 480, "margin": 12, "max_scale": 6}

etree.to_etree()  # the same output with and without lxml


@dataclass(frozen=True)
class Figure:
    svg: Markup
    caption: str = ""
    needs_legend: bool = True


def colour(index: int) -> str:
    return f"colour-{index % COLOURS}"


def figures(cells: Cells) -> list[Figure]:
    drawn = (draw(cells) for draw in (_bars, _peaks, _leaks, _times))
    return [figure for figure in drawn if figure]


def _svg(chart: Any, description: str, classes: Sequence[str]) -> Markup:
    """Keep the drawing, and drop pygal's script, styles and tooltips. Text is escaped here."""
    root = chart.render_tree()
    for parent in list(root.iter()):
        for child in list(parent):
            unwanted = child.tag in ("defs", "desc", "title") or not isinstance(child.tag, str)
            if unwanted or child.get("class") in ("background", "plot tooltip-overlay"):
                parent.remove(child)
        names = parent.get("class", "").split()
        if names[:1] == ["series"]:
            parent.set("class", f"series {classes[int(names[1].removeprefix('serie-'))]}")
    root.attrib = {"viewBox": root.get("viewBox"), "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _plot(series: Sequence[Series], x_title: str, y_title: str, least_top: float = 0) -> Markup:
    xs, ys = zip(*(point for points, _, _ in series for point in points), strict=True)
    chart = pygal.XY(
        **_COMMON,
        style=_STYLE,
        height=270,
        range=(min(0, *ys), max(least_top, *ys) * 1.05 or 1),
        xrange=(min(0, *xs), max(xs) * 1.02),
        x_title=x_title,
        y_title=y_title,
        **({"order_min": 0} if max(least_top, *ys) > 5 else {}),
    )
    for points, _, options in series:
        chart.add("", points, **options)
    return _svg(chart, f"{y_title} against {x_title}", [classes for _, classes, _ in series])


def _bars(cells: Cells) -> Figure | None:
    rows = [(i, label, c) for i, (label, c) in enumerate(cells.items()) if c.max is not None]
    largest = max((cell.max or 0 for _, _, cell in rows), default=0)
    if not largest:
        return None
    rows.reverse()  # pygal draws upwards
    title = f"largest {rows[0][2].search} that fits"
    chart = pygal.HorizontalBar(
        **_COMMON,
        style=_STYLE,
        height=70 + 40 * len(rows),
        range=(0, largest),
        order_min=0,
        truncate_label=-1,
        x_title=title,
    )
    chart.x_labels = [f"{_shorten(label)}: {METRICS['max'].label(cell)}" for _, label, cell in rows]
    chart.add("", [{"value": cell.max, "node": {"class": colour(i)}} for i, _, cell in rows])
    return Figure(_svg(chart, title, [""]), needs_legend=False)


def _shorten(label: str) -> str:
    return label if len(label) <= 26 else f"…{label[-25:]}"


def _peaks(cells: Cells) -> Figure | None:
    """A size that ran out of memory is a ring on the budget's line."""
    first = next(iter(cells.values()))
    budget = first.budget_bytes / MIB
    lines: list[Series] = []
    rings: list[Series] = []
    for index, cell in enumerate(cells.values()):
        trials = [t for t in cell.trials if t.purpose in ("search", "witness")]
        if peaks := {t.size: t.peak_bytes / MIB for t in trials if t.peak_bytes is not None}:
            lines.append((sorted(peaks.items()), colour(index), {"dots_size": 3}))
        if cell.first_oom:
            ring = {"stroke": False, "dots_size": 5}
            rings.append(([(cell.first_oom, budget)], f"oom {colour(index)}", ring))
    if not lines:
        return None
    widest = max(size for points, _, _ in lines + rings for size, _ in points) * 1.04
    cap: Series = [(0, budget), (widest, budget)], "budget", {"show_dots": False}
    caption = f"○ out of memory ╌ budget, {show_bytes(first.budget_bytes)}"
    return Figure(_plot([cap, *lines, *rings], first.search, "peak, MiB"), caption)


def _leaks(cells: Cells) -> Figure | None:
    series: list[Series] = []
    for index, cell in enumerate(cells.values()):
        for trial in cell.trials_for("leak"):
            if cell.leak and trial.size == cell.leak.size and (samples := trial.samples):
                memory = samples.device if cell.leak.memory == "device" else samples.resident
                points = [
                    (x, (y - memory[0]) / MIB) for x, y in zip(samples.at, memory, strict=False)
                ]
                series += [(points, colour(index), {"show_dots": False})] if points else []
    if not series:
        return None
    unit = "second" if next(iter(cells.values())).command else "step"
    return Figure(_plot(series, unit, "growth, MiB", least_top=16), "a line for each process")


def _times(cells: Cells) -> Figure | None:
    """The two processes of one round share a place, so that the machine's drift shows in both."""
    series: list[Series] = []
    places: dict[tuple[frozenset[str | None], int], float] = {}
    for index, cell in enumerate(cells.values()):
        points = []
        rounds: Counter[str | None] = Counter()
        for trial in cell.trials:
            if trial.step_seconds and cell.time and trial.size == cell.time.size:
                rounds[trial.partner] += 1
                key = frozenset((cell.measurement_id, trial.partner)), rounds[trial.partner]
                place = places.setdefault(key, len(places) + 1)
                points.append((place, stats(trial.step_seconds).median * 1000))
        series += [(sorted(points), colour(index), {"dots_size": 3})] if points else []
    if not series:
        return None
    return Figure(_plot(series, "round", "step, ms"), "the median of each process")


def trends(courses: Sequence[Sequence[Trend]], cell: Cell) -> list[Figure]:
    """`courses` has each environment's trends. A ring marks a night on which a change showed."""
    drawn = []
    for name, metric in METRICS.items():
        title, scale = metric.title(cell) + metric.axis[0], metric.axis[1]
        series: list[Series] = []
        for index, course in enumerate(courses):
            for trend in (t for t in course if t.metric == name and len(t.values) > 1):
                # Nights may be minutes or months apart, so they are drawn evenly, up to this one.
                points = [
                    (float(n) - len(trend.values), v * scale) for n, v in enumerate(trend.values, 1)
                ]
                series.append((_corners(points), colour(index), {"show_dots": False}))
                if steps := [points[step.position] for step in trend.steps]:
                    series.append(
                        (steps, f"oom {colour(index)}", {"stroke": False, "dots_size": 5})
                    )
        if series:
            drawn.append(Figure(_plot(series, "runs, up to this one", title), "○ a change"))
    return drawn


def _corners(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Leaves out the middle of each level stretch."""
    return [
        point
        for index, point in enumerate(points)
        if index in (0, len(points) - 1) or len({y for _, y in points[index - 1 : index + 2]}) > 1
    ]
