"""Charts as inline SVG, drawn by leather. The page's style sheet gives them their colours.

leather builds an XML tree, so a label can never be read as markup.
"""

from __future__ import annotations

import re
import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import leather
from markupsafe import Markup

from shiftguard._core.phrases import percent
from shiftguard._core.results.features import Profile
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.forms.axes import RoundScale, fitted, left_edge, thin_labels
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Course

_WIDTH = 340
_TIMELINE_WIDTH = 480
#: The largest font that the style sheet gives a chart of each width.
_FONT_SIZES = {_WIDTH: 11.5, _TIMELINE_WIDTH: 15}
#: The part of a cell's breadth that each series' bar takes. The reweighted one is a stroke.
_BREADTH = {"reference": 1.0, "incoming": 0.5, "reweighted": 1.0}
_WEIGHT_EDGES = [2 ** (step / 2 + 0.25) for step in range(-7, 7)]
_WEIGHT_TICKS = {1: "1/8", 3: "1/4", 5: "1/2", 7: "1", 9: "2", 11: "4", 13: "8"}
#: The room for one label on an axis: about 16 digits, or 9 Chinese characters.
_LABEL_EMS = 10
#: The room for the share that is written after the end of a faulty bar.
_SHARE_WIDTH = 30
_WEIGHTS_DRAWN = 200_000
_LONG_DECIMAL = re.compile(r'( [xy][12]?="-?\d+\.\d)\d+(?=")')


class _Layer(leather.Shape):
    """A series that the style sheet colours by its name. The page has one legend for all."""

    def __init__(self, name: str) -> None:
        self.name = name

    def validate_series(self, series: Any) -> None:
        pass

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []


class _Bars(_Layer):
    def __init__(
        self, name: str, labels: Sequence[str], faulty: Sequence[int], *, upright: bool
    ) -> None:
        super().__init__(name)
        self.labels, self.upright = labels, upright
        self.faulty = faulty if name == "incoming" else ()

    def to_svg(self, width: float, height: float, xs: Any, ys: Any, series: Any, _: Any) -> Any:
        group = ET.Element("g", {"class": self.name})
        for place, (label, point) in enumerate(zip(self.labels, series.data(), strict=True)):
            if self.upright:
                share, ends = point.y, xs.project_interval(point.x, 0, width)
                base, tip = ys.project(0, height, 0), ys.project(share, height, 0)
            else:
                share, ends = point.x, ys.project_interval(point.y, height, 0)
                base, tip = xs.project(0, 0, width), xs.project(share, 0, width)
            low, high = sorted(map(float, ends))
            inset = (high - low) * (1 - _BREADTH[self.name]) / 2
            across = (low + inset, high - inset)
            along = sorted((float(base), float(tip)))
            if self.name == "reweighted":
                along = [float(tip) - 1, float(tip) + 1]
            box = _box(across, along) if self.upright else _box(along, across)
            ET.SubElement(box, "title").text = f"{label}: {percent(share)} of {self.name} rows"
            group.append(box)
            if place in self.faulty:
                box.set("class", "faulty")
                at = {"x": f"{along[1] + 4:.1f}", "y": f"{(low + high) / 2 + 4:.1f}"}
                ET.SubElement(group, "text", {"class": "faulty", **at}).text = percent(share)
        return group


class _Course(_Layer):
    """An estimate over periods: its band, its line, a dot in each action's colour, its limit."""

    def __init__(self, points: Sequence[tuple[int, Estimate, str, str]], course: Course):
        super().__init__("course")
        self.points, self.limits, self.breaks = points, course.limits, course.breaks

    def to_svg(self, width: float, height: float, xs: Any, ys: Any, series: Any, _: Any) -> Any:
        def x(place: float) -> str:
            return f"{(place + 0.5) * width / len(xs.ticks()):.1f}"

        def y(value: float) -> str:
            return f"{ys.project(value, height, 0):.1f}"

        group = ET.Element("g", {"class": self.name})
        upper = [f"{x(place)},{y(each.high)}" for place, each, *_ in self.points]
        lower = [f"{x(place)},{y(each.low)}" for place, each, *_ in reversed(self.points)]
        middle = [f"{x(place)},{y(each.value)}" for place, each, *_ in self.points]
        ET.SubElement(group, "polygon", points=" ".join(upper + lower))
        ET.SubElement(group, "polyline", points=" ".join(middle))
        steps, start = [], 0
        for limit, alike in groupby(self.limits):
            stop = start + len(list(alike))
            if limit is not None:
                steps.append(f"M{x(start - 0.5)},{y(limit)}H{x(stop - 0.5)}")
            start = stop
        if steps:
            ET.SubElement(group, "path", {"class": "limit", "d": "".join(steps)})
        for place in self.breaks:
            edge = x(place - 0.5)
            ET.SubElement(group, "path", {"class": "promotion", "d": f"M{edge},0V{height}"})
        small = 3.5 if len(self.points) <= 60 else 2
        for place, each, action, title in self.points:
            radius = str(small + 2 * (action == "block"))  # Not told by its colour alone.
            dot = ET.SubElement(group, "circle", cx=x(place), cy=y(each.value), r=radius)
            dot.set("class", action)
            ET.SubElement(dot, "title").text = title
        return group


def profile_chart(profile: Profile) -> Markup:
    """Reference, incoming and reweighted reference, overlaid. A fault's chart labels every bar."""
    layers = {"reference": profile.reference, "incoming": profile.incoming}
    if profile.reweighted:
        layers["reweighted"] = profile.reweighted
    labels = [printable(cell, 80) for cell in profile.cells]
    ticks, count = None, len(labels)
    if profile.ordered and count > 4 and not profile.faulty:
        places = _spread(count)
        if labels[-1] == "null":  # Off the scale, so no reader could guess it.
            places[-1] = count - 1
        ticks = {place: fitted(labels[place], _LABEL_EMS) for place in places}
    title = f"Distribution of {printable(profile.column, 80)}"
    return _bars(layers, labels, ticks, title, profile.faulty)


def weights_chart(sample_weight: Any) -> Markup | None:
    """How many reference rows get each size of weight. None unless the weights are at hand."""
    if not hasattr(type(sample_weight), "to_numpy"):
        return None
    import numpy as np

    weights = sample_weight.to_numpy(dtype=float)
    if len(weights) > _WEIGHTS_DRAWN:
        weights = np.random.default_rng(0).choice(weights, _WEIGHTS_DRAWN)
    counts = np.bincount(np.searchsorted(_WEIGHT_EDGES, weights), minlength=len(_WEIGHT_EDGES) + 1)
    labels = [
        f"weight under {_WEIGHT_EDGES[0]:.2g}",
        *(f"weight {low:.2g} to {high:.2g}" for low, high in pairwise(_WEIGHT_EDGES)),
        f"weight over {_WEIGHT_EDGES[-1]:.2g}",
    ]
    shares = (counts / max(len(weights), 1)).tolist()
    return _bars({"reference": shares}, labels, _WEIGHT_TICKS, "Reference rows by their weight")


def course_chart(course: Course) -> Markup | None:
    """One measure over the periods that have it."""
    periods, form = course.periods, course.form
    points = [
        (place, each, action, f"{printable(period, 80)}: {form(each.value)}, {action}")
        for place, (period, each, action) in enumerate(
            zip(periods, course.estimates, course.actions, strict=True)
        )
        if each is not None
    ]
    if not points:
        return None
    span = [end for _, each, *_ in points for end in (each.low, each.high)]
    span += [limit for limit in course.limits if limit is not None]
    chart = leather.Chart()
    chart.set_x_scale(leather.Ordinal([str(place) for place in range(len(periods))]))
    chart.add_x_axis(
        [str(place) for place in sorted({0, (len(periods) - 1) // 2, len(periods) - 1})],
        lambda place, *_: fitted(printable(periods[int(place)]), _LABEL_EMS),
    )
    scale = RoundScale(min(span), max(span))
    chart.set_y_scale(scale)
    chart.set_y_axis(scale.axis(form))
    values = leather.Series([(str(place), each.value) for place, each, *_ in points])
    chart.add_series(values, _Course(points, course))
    return _svg(chart, _TIMELINE_WIDTH, 230, "The measure in each period")


def _bars(
    layers: Mapping[str, Sequence[float]],
    labels: Sequence[str],
    ticks: dict[int, str] | None,
    title: str,
    faulty: Sequence[int] = (),
) -> Markup:
    """Upright bars with a few `ticks`; without them, level bars that each have a label."""
    # Cells go by position, since two labels may be equal once they are cut short.
    cells = [str(place) for place in range(len(labels))]
    top = max(0.01, *(share for shares in layers.values() for share in shares))
    scale = RoundScale(0, top)
    chart = leather.Chart()
    if ticks is not None:
        chart.set_x_scale(leather.Ordinal(cells))
        chart.add_x_axis([str(place) for place in ticks], lambda cell, *_: ticks[int(cell)])
        chart.set_y_scale(scale)
        chart.set_y_axis(scale.axis(percent))
    else:
        chart.set_y_scale(leather.Ordinal(cells[::-1]))
        chart.add_y_axis(tick_formatter=lambda cell, *_: fitted(labels[int(cell)], _LABEL_EMS))
        chart.set_x_scale(scale)
        chart.set_x_axis(scale.axis(percent))
    for name, shares in layers.items():
        pairs = zip(cells, shares, strict=True) if ticks else zip(shares, cells, strict=True)
        bars = _Bars(name, labels, faulty, upright=bool(ticks))
        chart.add_series(leather.Series(list(pairs)), bars)
    return _svg(chart, _WIDTH, 200 if ticks else max(130, 75 + 14 * len(cells)), title)


def _spread(count: int) -> list[int]:
    """Three places, far enough from each other and from the edges for their labels to fit."""
    return sorted({count // 8, (count - 1) // 2, count - 1 - count // 8})


def _box(xs: Sequence[float], ys: Sequence[float]) -> ET.Element:
    sides = {"x": xs[0], "y": ys[0], "width": xs[1] - xs[0], "height": ys[1] - ys[0]}
    return ET.Element("rect", {name: f"{value:.1f}" for name, value in sides.items()})


def _svg(chart: Any, width: int, height: int, title: str) -> Markup:
    drawing = chart.to_svg_group(width, height)
    drawing.remove(drawing[0])  # The background.
    for element in drawing.iter():
        for name in ("fill", "stroke", "font-family", "font-size"):
            element.attrib.pop(name, None)
    margin = width // 20  # leather's, and above it room for a legend that is not drawn.
    left = min(margin, left_edge(drawing, _FONT_SIZES[width]))
    thin_labels(drawing, _FONT_SIZES[width], left, width)
    width += _SHARE_WIDTH * (drawing.find(".//text[@class='faulty']") is not None)
    view = f"{left:.0f} {margin - 8} {width - left:.0f} {height - 2 * margin + 14}"
    root = ET.Element("svg", {"viewBox": view, "role": "img", "aria-label": title})
    root.append(drawing)
    return Markup(_LONG_DECIMAL.sub(r"\1", ET.tostring(root, encoding="unicode")))
