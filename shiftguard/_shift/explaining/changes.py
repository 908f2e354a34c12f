"""Say in a few words how a column changed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.phrases import listed, number, numbers, percent, quoted
from shiftguard._core.results.features import ColumnChange
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.explaining.misfit import unseen_share
from shiftguard._table.kinds.column import Column

Floats = NDArray[np.float64]
#: The share of rows that a change accounts for, its kind, and its words.
Reading = tuple[float, str, str]

_UNCHANGED = "no clear change"
#: The size of a reading that no other can outrank.
_CERTAIN = 2.0


@dataclass(frozen=True)
class _Sides:
    """A column's non-null values as shares of each side."""

    column: Column

    @cached_property
    def reference(self) -> Floats:
        return self.column.reference_counts / max(self.column.reference_counts.sum(), 1)

    @cached_property
    def incoming(self) -> Floats:
        return self.column.incoming_counts / max(self.column.incoming_counts.sum(), 1)

    @cached_property
    def change(self) -> Floats:
        return self.incoming - self.reference

    @cached_property
    def gap(self) -> Floats:
        """Positive where the incoming values are the larger."""
        return -self.change.cumsum()

    @cached_property
    def is_in_range(self) -> NDArray[np.bool_]:
        below = self.column.reference_counts.cumsum()
        return (below > 0) & (below - self.column.reference_counts < below[-1])

    @cached_property
    def values(self) -> Floats:
        return self.column.kind.original(self.column.distinct)

    def shown(self, first: float, second: float) -> tuple[str, str]:
        kind = self.column.kind
        return numbers(first, second) if kind.is_number else (kind.show(first), kind.show(second))

    def quantiles(self, *levels: float) -> tuple[Floats, Floats]:
        def of(shares: Floats) -> Floats:
            return self.values[np.searchsorted(shares.cumsum(), levels)]

        return of(self.reference), of(self.incoming)


@dataclass(frozen=True)
class Explanation:
    """One mistake that accounts for all that happened to a column, as the checks found it."""

    kind: str
    words: str
    #: No season could have looked like it.
    is_exact: bool


def describe_column(
    design: Design,
    feature: int,
    *,
    share: float,
    p_value: float,
    nulls_p_value: float,
    residual: float,
    swapped: float,
    partner: int | None,
    explanation: Explanation | None,
) -> ColumnChange:
    table = design.table
    column = table.columns[feature]
    sides = _Sides(column)
    incoming_nulls = 1 - int(column.incoming_counts.sum()) / table.incoming_rows
    reference_nulls = 1 - int(column.reference_counts.sum()) / table.reference_rows
    on_both_sides = max(reference_nulls, incoming_nulls) < 1
    if not on_both_sides:
        distance = 1.0
    elif column.is_category:
        distance = np.abs(sides.change).sum() / 2
    else:
        distance = np.abs(sides.gap).max()

    other = None if partner is None else table.columns[partner].name
    other = None if other == column.name or explanation else other
    readings: list[Reading] = (
        [(_CERTAIN, explanation.kind, explanation.words)] if explanation else []
    )
    if share > 0 or p_value < 0.001:
        if nulls_p_value < 0.01 or not on_both_sides:
            words = f"nulls {percent(reference_nulls)} to {percent(incoming_nulls)}"
            # Nulls have no sampling noise to speak of, unlike the distances they compete with.
            readings.append((2 * abs(incoming_nulls - reference_nulls), "nulls", words))
        if other is not None:
            readings.append((_CERTAIN, "relation", f"its relation with {quoted(other)} changed"))
        elif not explanation and on_both_sides and len(column.distinct) > 1:
            noise = 1.3 * np.sqrt(1 / table.reference_rows + 1 / table.incoming_rows)
            found = _readings(sides, float(distance), noise, is_explained=bool(readings))
            present = 1 - max(reference_nulls, incoming_nulls)
            readings += [(size * present, kind, words) for size, kind, words in found]
    readings.sort(key=lambda reading: -reading[0])
    readings = [reading for reading in readings if reading[0] >= readings[0][0] / 4]
    return ColumnChange(
        name=column.name,
        share=share,
        kind=readings[0][1] if readings else "none",
        description="; ".join(words for *_, words in readings[:2]) or _UNCHANGED,
        p_value=p_value,
        distance=float(min(distance, 1)),
        outside=float(_outside(column) / table.incoming_rows),
        reference_nulls=float(reference_nulls),
        incoming_nulls=float(incoming_nulls),
        nulls_p_value=nulls_p_value,
        partner=other,
        unseen=unseen_share(column),
        residual=residual,
        swapped=swapped,
        is_likely_fault=explanation is not None,
        is_exact_conversion=explanation is not None and explanation.is_exact,
    )


def _outside(column: Column) -> int:
    seen = np.flatnonzero(column.reference_counts)
    counts = column.incoming_counts
    if column.is_category or len(seen) == 0:
        return int(counts.sum() - counts[seen].sum())
    return int(counts[: seen[0]].sum() + counts[seen[-1] + 1 :].sum())


def _readings(sides: _Sides, distance: float, noise: float, *, is_explained: bool) -> list[Reading]:
    """What stands clear of noise, or else the likeliest reading if nothing explains the change."""
    column = sides.column
    if not column.kind.is_plain:
        noun = column.kind.noun
        return (
            [(distance, noun, f"its {noun} changed")]
            if distance > noise or not is_explained
            else []
        )
    readings = _single_values(sides)
    if column.is_category or len(column.distinct) <= 2:
        return readings or ([] if is_explained else [_value_share(sides, sides.change.argmax())])
    explained = sum(size for size, *_ in readings)
    if (tail := _tail(sides)) and sides.incoming[sides.is_in_range].any():
        readings.append(tail)
        in_range = sides.incoming * sides.is_in_range
        rest = np.abs((in_range / in_range.sum() - sides.reference).cumsum()).max()
    else:
        rest = distance
    if rest - explained > noise or not (readings or is_explained):
        readings.append(_bulk(sides, distance))
    return readings


def _single_values(sides: _Sides) -> list[Reading]:
    """Values whose own share changed: new, gone, stuck or infinite."""
    column = sides.column
    n, m = column.reference_counts.sum(), column.incoming_counts.sum()
    z = sides.change / np.sqrt(column.counts / (n + m) * (1 / n + 1 / m))
    is_clear = np.abs(z) > np.sqrt(2 * np.log(len(z)) + 6)
    if column.is_category:
        new = np.flatnonzero(column.reference_counts == 0)
        new_share = sides.incoming[new].sum()
        if is_clear[new].any() or new_share * m > 10 + 3 * m * (sides.reference == 1 / n).sum() / n:
            new = new[np.argsort(-sides.incoming[new], kind="stable")]
            names = listed(map(column.kind.show, column.distinct[new]), most=3)
            words = f"new value{'s' * (len(new) > 1)} {names} in {percent(new_share)} of rows"
            return [(new_share, "new_value", words)]
    elif len(z) > 2:
        # In a column of few values every share moves with the bulk; only a jump is news.
        is_clear &= np.abs(sides.change) > 0.6 * np.abs(sides.gap).max()
        is_clear |= np.isinf(column.distinct) & (np.abs(z) > 3)
    clear = np.flatnonzero(is_clear)
    clear = clear[np.lexsort((-z[clear], -np.abs(sides.change[clear]).round(9)))]
    return [
        _value_share(sides, at) for at in clear[: 2 if column.is_category and len(z) > 2 else 1]
    ]


def _value_share(sides: _Sides, at: np.intp) -> Reading:
    value = sides.column.distinct[at]
    move = f"{percent(sides.reference[at])} to {percent(sides.incoming[at])}"
    if np.isinf(value):
        return abs(sides.change[at]), "infinities", f"infinities {move}"
    words = f"{quoted(sides.column.kind.show(value))} from {move} of rows"
    return abs(sides.change[at]), "value_share", words


def _tail(sides: _Sides) -> Reading | None:
    column = sides.column
    seen = np.flatnonzero(column.reference_counts)
    finite = sides.incoming * np.isfinite(column.distinct)
    below, above = finite[: seen[0]].sum(), finite[seen[-1] + 1 :].sum()
    share = max(below, above)
    if share * min(column.reference_counts.sum(), column.incoming_counts.sum()) < 10 or share > 0.3:
        return None
    side, edge = (
        ("above the reference's greatest", -1)
        if above > below
        else ("below the reference's least", 0)
    )
    value = sides.values[seen[edge]]
    shown = number(value, 4) if column.kind.is_number else column.kind.show(value)
    words = f"{percent(share)} of rows {side} value, {shown}"
    return share, "shape", words


def _bulk(sides: _Sides, distance: float) -> Reading:
    """A move, a change of spread, or else the stretch of values that gained or lost most."""
    up, down = max(sides.gap.max(), 0), max(-sides.gap.min(), 0)
    before, after = sides.quantiles(0.25, 0.5, 0.75)
    middle = np.searchsorted(sides.values, before[1])
    if min(up, down) < 0.4 * distance:
        if before[1] != after[1] and abs(sides.gap[middle]) > 0.4 * distance:
            return distance, "location", "median {} to {}".format(*sides.shown(before[1], after[1]))
        if sides.column.kind.is_number and np.isfinite(values := sides.values).all():
            means = numbers(float(sides.reference @ values), float(sides.incoming @ values))
            return distance, "location", "mean {} to {}".format(*means)
    gap = np.append(0, sides.gap)
    start, stop = sorted((int(gap.argmax()), int(gap.argmin())))
    stop = max(stop, start + 1)
    shares = sides.reference[start:stop].sum(), sides.incoming[start:stop].sum()
    low, high = sides.shown(*sides.values[[start, stop - 1]])
    words = f"rows between {low} and {high} from {percent(shares[0])} to {percent(shares[1])}"
    return distance, "spread" if start <= middle < stop and min(shares) > 0.2 else "shape", words
