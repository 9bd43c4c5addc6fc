"""Inline SVG, drawn by pygal and coloured by the page's own style sheet."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import pygal
from markupsafe import Markup
from pygal.etree import etree

from maxbatch.report.words import size_label
from maxbatch.results.format import Cell, Outcome
from maxbatch.units import MIB

WIDTH = 480
COLOURS = 8
_BARE = {"js": [], "css": [], "show_legend": False, "width": WIDTH, "margin": 12}
_STYLE = pygal.style.Style(label_font_size=12, major_label_font_size=12, title_font_size=12)

etree.to_etree()  # the same output with and without lxml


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


def colour(index: int) -> str:
    return f"colour-{index % COLOURS}"


def bar_chart(cells: Mapping[str, Cell]) -> Markup | None:
    """The largest size of each cell, under its label."""
    rows = [(i, label, c) for i, (label, c) in enumerate(cells.items()) if c.max is not None]
    largest = max((cell.max or 0 for _, _, cell in rows), default=0)
    if not largest:
        return None
    rows.reverse()  # pygal draws upwards
    search = rows[0][2].search
    chart = pygal.HorizontalBar(
        **_BARE,
        style=_STYLE,
        height=70 + 40 * len(rows),
        range=(0, largest),
        order_min=0,
        max_scale=6,
        truncate_label=-1,
        x_title=f"largest {search} that fits",
    )
    chart.x_labels = [f"{_shorten(label)}: {size_label(cell)}" for _, label, cell in rows]
    chart.add("", [{"value": cell.max, "node": {"class": colour(i)}} for i, _, cell in rows])
    return _svg(chart, f"Largest {search} of each cell", [""])


def _shorten(label: str) -> str:
    return label if len(label) <= 26 else f"…{label[-25:]}"


def memory_chart(cells: Mapping[str, Cell]) -> Markup | None:
    """Peaks against size. A size that ran out of memory is a ring on the budget's line."""
    first = next(iter(cells.values()))
    budget = first.budget_bytes / MIB
    series: list[tuple[list[tuple[float, float]], str, dict[str, Any]]] = []
    for index, cell in enumerate(cells.values()):
        peaks = {t.size: t.peak_bytes / MIB for t in cell.trials if t.peak_bytes is not None}
        if peaks:
            series.append((sorted(peaks.items()), colour(index), {"dots_size": 3}))
        if cell.first_oom:
            ring = {"stroke": False, "dots_size": 5}
            series.append(([(cell.first_oom, budget)], f"oom {colour(index)}", ring))
    if not any(t.outcome is Outcome.FIT and t.peak_bytes for c in cells.values() for t in c.trials):
        return None
    widest = max(size for points, _, _ in series for size, _ in points) * 1.05
    series.insert(0, ([(0, budget), (widest, budget)], "budget", {"show_dots": False}))
    chart = pygal.XY(
        **_BARE,
        style=_STYLE,
        height=270,
        range=(0, budget * 1.05),
        xrange=(0, widest),
        order_min=0,
        max_scale=6,
        x_title=first.search,
        y_title="peak, MiB",
    )
    for points, _, options in series:
        chart.add("", points, **options)
    return _svg(chart, f"Peak memory against {first.search}", [name for _, name, _ in series])
