"""A chart's scale, and labels that stay clear of each other."""

from __future__ import annotations

import math
import re
import unicodedata
import xml.etree.ElementTree as ET
from collections.abc import Callable
from itertools import accumulate

import leather

from shiftguard._core.phrases import number

_MOST_STEPS = 5
#: A character's width as a share of the font's size. These are DejaVu Sans's, a wide font.
_WIDE, _USUAL, _NARROW = 1.05, 0.66, 0.42


class RoundScale(leather.Linear):
    """A linear scale with round ticks. leather's own search for them is most of a chart's time."""

    def __init__(self, low: float, high: float) -> None:
        if high - low <= 1e-9 * max(abs(high), 1e-3):
            high = low + max(abs(high) / 10, 0.01)
        least = (high - low) / _MOST_STEPS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= least)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        self._ticks = [place * step for place in range(first, last + 1)]

    def contains(self, value: float) -> bool:
        return True

    def project(self, value: float, start: float, end: float) -> float:
        share = (value - self._ticks[0]) / (self._ticks[-1] - self._ticks[0])
        return float(start + (end - start) * share)

    def ticks(self) -> list[float]:
        return self._ticks

    def axis(self, form: Callable[[float], str]) -> leather.Axis:
        """Labels in this form, or with as many digits as it takes to tell them apart."""
        labels, digits = [form(tick) for tick in self._ticks], 3
        while len(set(labels)) < len(labels):
            labels, digits = [number(tick, digits) for tick in self._ticks], digits + 1
        return leather.Axis(tick_formatter=lambda _, place, count: labels[place])


def thin_labels(drawing: ET.Element, font_size: float, left: float, right: float) -> None:
    """Blank each label of the bottom axis that would touch another.

    The two ends come first, and are moved to lie between `left` and `right`.
    """
    axis = drawing.findall(".//g[@class='axis bottom']/g/text")
    labels = sorted(axis, key=lambda label: float(label.attrib["x"]))
    for label in (*labels[:1], *labels[-1:]):
        origin, half = _origin(drawing, label), _width(label.text or "") * font_size / 2
        x = min(max(origin + float(label.attrib["x"]), left + half), right - half)
        label.set("x", f"{x - origin:.1f}")
    taken: list[tuple[float, float]] = []
    for label in (*labels[:1], *labels[:0:-1]):
        middle, half = float(label.attrib["x"]), (_width(label.text or "") + 0.5) * font_size / 2
        if all(abs(middle - other) >= half + reach for other, reach in taken):
            taken.append((middle, half))
        else:
            label.text = ""


def fitted(label: str, ems: float) -> str:
    """The label, cut short if it is wider than so many times the font's size."""
    if _width(label) <= ems:
        return label
    widths = accumulate(map(_width, label))
    return label[: sum(width + _WIDE <= ems for width in widths)] + "…"


def left_edge(drawing: ET.Element, font_size: float) -> float:
    """Where the left axis's widest label begins. leather gives all characters one width."""
    axis = drawing.find(".//g[@class='axis left']")
    assert axis is not None
    return _origin(drawing, axis) + min(
        float(label.attrib["x"]) - _width(label.text or "") * font_size
        for label in axis.iter("text")
    )


def _origin(drawing: ET.Element, element: ET.Element) -> float:
    """How far the groups around an element move it to the right."""
    shifts = (each.get("transform", "") for each in drawing.iter("g") if element in each.iter())
    return sum(float(x) for shift in shifts for x in re.findall(r"translate\(([-\d.]+)", shift))


def _width(text: str) -> float:
    def of(character: str) -> float:
        if character in "MWmw%@…" or unicodedata.east_asian_width(character) in "WF":
            return _WIDE
        return _NARROW if character in " .,:-/il" else 0.8 if character.isupper() else _USUAL

    return sum(map(of, text))
