"""Tell a sudden break from gradual drift from neither.

Each measure of each column is a series over the periods, and steps and ramps are fitted to it.
A change counts if it is large, stands clear of noise that carries over between periods, and ends
at a level that the early periods did not reach. Seasons fail those last two. A history shorter
than one cycle cannot tell a season from drift.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import stdtr

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.phrases import listed, quoted
from shiftguard._core.results.findings import Findings

FEWEST_PERIODS = 10

_MOST_PERIODS = 1000
#: A level counts once it has held for this many periods.
_HELD = 3
_ALPHA = 0.01
_LEAST_CHANGE = 0.05
_LEAST_NOISE = 0.005
_MISFIT = "the misfit with the other columns"

#: What is measured, and in which column, if in one.
Key = tuple[str, str | None]


@dataclass(frozen=True)
class Trend:
    """How the difference from the reference moved over the periods. Quotes no values."""

    kind: Literal["stable", "sudden", "gradual"]
    #: The first period that the change reached; None if stable.
    period: str | None
    #: The columns that changed in this way, clearest first.
    columns: tuple[str, ...]
    evidence: str


@dataclass(frozen=True)
class TrendChange:
    key: Key
    strength: float
    sudden: bool
    #: Position of the first changed period.
    start: int
    before: float
    after: float


def find_trend(by_period: Mapping[str, Findings]) -> Trend | None:
    """The clearest lasting change, or None where too few periods could be compared."""
    every = list(by_period)[-_MOST_PERIODS:]
    periods = [period for period in every if by_period[period].shift is not None]
    if len(every) >= FEWEST_PERIODS and len(periods) >= _HELD and periods[-1] not in every[-_HELD:]:
        start = every[every.index(periods[-1]) + 1]
        columns = tuple(name for problem in by_period[start].problems for name in problem.columns)
        evidence = f"From {start} on, no period could be compared with the reference."
        return Trend("sudden", start, columns, evidence)
    reports = [by_period[period] for period in periods]
    if len(reports) < FEWEST_PERIODS:
        return None
    # Smaller batches lie farther from the reference by chance, so a change in volume is no drift.
    chance = np.array([report.incoming_rows**-0.5 for report in reports])
    changes = find_changes(_series(reports), _LEAST_CHANGE + np.ptp(chance))
    if not changes:
        evidence = f"Over {len(reports)} periods, no measure moved to a new level and stayed there."
        return Trend("stable", None, (), evidence)
    alike = [change for change in changes if _is_same_event(change, changes[0])]
    # One broken column makes its partners misfit too, so a column's own values speak first.
    alike.sort(key=lambda change: change.key[0] == _MISFIT or change.key[1] is None)
    first = alike[0]
    columns = tuple(dict.fromkeys(c.key[1] for c in alike if c.key[1] is not None))
    start = periods[first.start]
    return Trend(
        "sudden" if first.sudden else "gradual", start, columns, _evidence(first, start, columns)
    )


def find_changes(series: dict[Key, Floats], least: float = _LEAST_CHANGE) -> list[TrendChange]:
    """The lasting changes among series of one length that run from 0 to 1, clearest first."""
    count = len(next(iter(series.values())))
    spans = _spans(count)
    shapes = np.clip((np.arange(count) - spans[:, :1]) / np.diff(spans), 0, 1)
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    squares = (centred**2).sum(axis=1)
    changes = []
    for key, values in series.items():
        sizes = centred @ values / squares
        best = np.argmax(sizes**2 * squares)
        size, (last_before, first_after) = sizes[best], spans[best]
        sudden = bool(first_after - last_before <= 2)
        # A jump either way is a break, but creeping back towards the reference is not drift.
        moved = abs(size) if sudden else size
        if moved < least or not _lasts(values * np.sign(size), last_before, least):
            continue
        size, residuals = _fit_beside_season(values, centred[best])
        strength = abs(size) * squares[best] ** 0.5 / _noise(residuals)
        # Bonferroni, over the series and the places where a change could lie.
        if 2 * stdtr(count - 4, -strength) * len(series) * min(count, 20) < _ALPHA:
            before = values.mean() - size * shapes[best].mean()
            changes.append(
                TrendChange(key, strength, sudden, last_before + 1, before, before + size)
            )
    return sorted(changes, key=lambda change: -change.strength)


def _is_same_event(change: TrendChange, other: TrendChange) -> bool:
    if change.sudden and other.sudden:
        return abs(change.start - other.start) <= 1
    return change.sudden == other.sudden


def _spans(count: int) -> Places:
    """For each shape, the last period at the old level and the first at the new."""
    # A break inside a period leaves that one between the levels.
    steps = [
        (a, a + width) for width in (1, 2) for a in range(_HELD - 1, count - _HELD - width + 1)
    ]
    knots = np.unique(np.linspace(0, count - 1, 17).round().astype(int))
    ramps = [(a, b) for a, b in combinations(knots, 2) if b - a >= max(5, count / 6)]
    return np.array(steps + ramps)


def _lasts(rising: Floats, last_before: int, least: float) -> bool:
    """Whether the latest periods stand above nearly all the early ones."""
    early = rising[: max(last_before + 1, len(rising) // 8, _HELD)]
    return bool(np.median(rising[-_HELD:]) > np.quantile(early, 0.9) + least / 2)


def _fit_beside_season(values: Floats, shape: Floats) -> tuple[float, Floats]:
    """The shape's size and the residuals, with a repeating wave taken out if one dominates."""
    count = len(values)

    def fit(*waves: Floats) -> tuple[float, Floats]:
        terms = np.column_stack([shape, np.ones(count), *waves])
        sizes = np.linalg.lstsq(terms, values, rcond=None)[0]
        return sizes[0], values - terms @ sizes

    plain = fit()
    if count < 2 * FEWEST_PERIODS:
        return plain
    spectrum = np.abs(np.fft.rfft(plain[1], 8 * count))
    # A wave that repeats less than twice could be the change itself.
    cycles = 2 + np.argmax(spectrum[16:]) / 8
    angle = 2 * np.pi * cycles * np.arange(count) / count
    seasonal = fit(np.sin(angle), np.cos(angle))
    return seasonal if seasonal[1].var() < plain[1].var() / 3 else plain


def _noise(residuals: Floats) -> float:
    """Their standard deviation, raised by as much as runs of like values mislead a mean."""
    residuals, count = residuals - residuals.mean(), len(residuals)
    variance = residuals @ residuals / (count - 2) + _LEAST_NOISE**2
    carried = residuals[1:] @ residuals[:-1] / (count - 2) / variance
    # Fitting a shape hides some of the autocorrelation, the more so in a short series.
    carried = np.clip(carried * (1 + 6 / count) + 2 / count, 0, 1 - 1 / count)
    return float(np.sqrt(variance * (1 + carried) / (1 - carried)))


def _series(reports: Sequence[Findings]) -> dict[Key, Floats]:
    series: dict[Key, Floats] = defaultdict(lambda: np.zeros(len(reports)))
    for position, report in enumerate(reports):
        assert report.shift is not None
        series["the AUC", None][position] = report.shift.auc.value
        for column in report.shift.columns:
            measures = {
                "the distance from the reference": column.distance,
                "the change in nulls": abs(column.incoming_nulls - column.reference_nulls),
                "the share of unseen values": column.unseen,
                _MISFIT: column.residual / (2 + column.residual),
            }
            for measure, value in measures.items():
                series[measure, column.name][position] = value
    # Labels that have yet to arrive for some periods must not read as a change.
    of_labels = {
        "the change in class shares": [x.priors.largest_change for x in reports if x.priors],
        "the size of the concept shift": [x.concept.size for x in reports if x.concept],
    }
    for measure, values in of_labels.items():
        if len(values) == len(reports):
            series[measure, None] = np.array(values)
    return series


def _evidence(change: TrendChange, period: str, columns: Sequence[str]) -> str:
    measure, column = change.key
    subject = measure if column is None else f"{measure} in {quoted(column)}"
    before, after = np.clip([change.before, change.after], 0, 1)
    moved = f"{subject} {'rose' if after > before else 'fell'} from {before:.2f} to {after:.2f}"
    text = f"At {period}, {moved} and stayed." if change.sudden else f"From {period} on, {moved}."
    if others := [name for name in columns if name != column]:
        text += f" The change also shows in {listed(others)}."
    return text
