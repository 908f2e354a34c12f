"""Where a chart's marks go, in percent of its width and height. `charts.html.jinja` draws them.

Labels are ordinary text around the drawing, so the browser keeps them apart at any width.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from shiftguard._core.phrases import number
from shiftguard._report.wording.outline import Bars, Course, Gauge

_MOST_STEPS = 4


@dataclass(frozen=True)
class ChartScale:
    """A linear scale that begins and ends on a round tick."""

    ticks: Sequence[float]

    @classmethod
    def over(cls, low: float, high: float) -> ChartScale:
        if high - low <= 1e-9 * max(abs(high), 1e-3):
            high = low + max(abs(high) / 10, 0.01)
        least = (high - low) / _MOST_STEPS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= least)
        first = math.floor(low / step + 1e-9)
        last = math.ceil(high / step - 1e-9)
        return cls([place * step for place in range(first, last + 1)])

    def place(self, value: float) -> float:
        return _percent_along(value, self.ticks[0], self.ticks[-1])

    def labels(self, form: Callable[[float], str]) -> list[str]:
        """In this form, or with as many digits as it takes to tell them apart."""
        labels = [form(tick) for tick in self.ticks]
        digits = 3
        while len(set(labels)) < len(labels):
            labels = [number(tick, digits) for tick in self.ticks]
            digits = digits + 1
        return labels


def bars_scale(bars: Bars) -> ChartScale:
    return ChartScale.over(
        0, max([0.01, *(value for row in bars.series.values() for value in row)])
    )


def course_scale(course: Course) -> ChartScale | None:
    """None where no period has the measure."""
    span = [end for each in course.estimates if each for end in (each.low, each.high)]
    limits = [limit for limit in course.limits if limit is not None]
    return ChartScale.over(min(span + limits), max(span + limits)) if span else None


def limit_path(course: Course, scale: ChartScale) -> str:
    """A level stroke over each stretch of periods that share a limit. A period is 1 wide."""
    strokes, start = [], 0
    for limit, alike in groupby(course.limits):
        stop = start + len(list(alike))
        if limit is not None:
            strokes.append(f"M{start},{100 - scale.place(limit):.1f}H{stop}")
        start = stop
    return "".join(strokes)


def place_on_gauge(value: float, gauge: Gauge) -> float:
    return _percent_along(value, gauge.low, gauge.high) if gauge.high > gauge.low else 50.0


def _percent_along(value: float, low: float, high: float) -> float:
    return round(100 * min(max((value - low) / (high - low), 0.0), 1.0), 1)
