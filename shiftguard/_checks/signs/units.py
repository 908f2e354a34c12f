"""Numbers in other units: a whole column, or some of its rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.feature import Feature, shares_of
from shiftguard._checks.learner import Family, Floats, of_shares
from shiftguard._checks.scene import Scene
from shiftguard._checks.signs.conversions import find_conversion
from shiftguard._checks.signs.distribution import leaning_of
from shiftguard._checks.signs.extremes import WILD_RANGES, lone_values
from shiftguard._checks.slices import slice_holding
from shiftguard._checks.watch import Look, Sign, Watch, if_it_stands_out
from shiftguard._core.phrases import number, percent
from shiftguard._core.results.evidence import Condition, Selector
from shiftguard._core.results.faults import FEWEST_PERIODS
from shiftguard._table.columns.selectors import has_more_decimals
from shiftguard._table.kinds.column import Column

#: The least factor that is a fault where related columns stayed behind, and where none can tell.
_UNFOLLOWED, _ALONE = 1.3, 5.0
#: Part of a column is converted above this share of its rows.
_LEAST_CONVERTED = 0.02
#: Fewer rows than this show no typical size.
_LEAST_ROWS = 10
#: Decimals beyond this many digits are float32's noise.
_SIGNIFICANT = 5e5
_DECILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def whole_columns(scene: Scene) -> Iterator[Watch]:
    for feature in scene.numbers("feature", "target", "slow"):
        family = None
        if scene.past is not None and (not feature.is_discrete or feature.role == "slow"):
            # Zero and sentinels are the same in any unit, so they sit out.
            unsized = [0, np.inf, -np.inf, *lone_values(scene, feature)]
            is_sized = ~np.isin(feature.levels[0], unsized)
            rows = feature.rows_where(is_sized)[:, None]
            sizes = np.abs(feature.quantiles(_DECILES, is_sized)).mean(axis=1, keepdims=True)
            least = np.log(_UNFOLLOWED if feature.role == "feature" else _ALONE)
            logs = np.where(rows >= _LEAST_ROWS, np.log(sizes), np.nan)
            family = Family(
                logs, 1 / rows, least, since=feature.since, may_drift=True, is_certain=True
            )
        yield Watch(_describe_size, feature, family, if_it_stands_out(scene, feature))


def _describe_size(look: Look) -> Iterator[Sign]:
    yield from _conversion(look)
    feature, family = look.feature, look.watch.family
    if look.is_unusual and family is not None:
        factor = np.exp(family.values[look.period, 0] - look.expected)
        evidence = look.history(
            "the size of its values", np.exp(family.values[:, 0]), are_shares=False
        )
        size = max(factor, 1 / factor)
        # A few bursts of a sparse column say little of how large the next may be.
        is_known = np.isfinite(family.values[look.baseline]).sum() >= FEWEST_PERIODS - 1
        is_large = is_known and size > (WILD_RANGES if feature.is_sparse else _ALONE)
        mark = look.mark(
            "scale", size, _size_words(factor), is_certain=bool(is_large), evidence=evidence
        )
        yield Sign(mark, None if feature.role == "slow" else leaning_of(look), not is_large)
    elif not feature.is_discrete:
        # For a user's limit. Other units change the size and the spread alike, and a season
        # mostly one. Bursts differ widely in both.
        before = _deciles(look.column, look.column.reference_counts)
        now = _deciles(look.column)
        size = np.log(np.abs(now).mean() / np.abs(before).mean())
        spread = np.log(np.ptp(now) / np.ptp(before))
        change = min(size, spread, key=abs)
        if size * spread > 0 and abs(change) > feature.is_sparse * np.log(WILD_RANGES):
            yield Sign(look.mark("scale", np.exp(abs(change)), _size_words(np.exp(change))))


def _conversion(look: Look) -> Iterator[Sign]:
    """A factor or an offset that maps the column back onto the reference. It needs no history."""
    if look.feature.role != "feature" or look.feature.part:
        return
    found = find_conversion(look.column)
    if found is None:
        return
    # A season can look like an offset, but it does not take values off their grid.
    is_news = look.scene.past is None or look.is_unusual or found.is_off_grid
    mark = look.mark(
        "other_units",
        1.0,
        found.words,
        is_fault=found.is_large and is_news,
        is_certain=True,
        values=(f"{found.factor:.1g}",),
    )
    leaning = None if found.is_off_grid else leaning_of(look)
    yield Sign(mark, leaning, found.is_natural, kind=found.kind)


def _size_words(factor: float) -> str:
    power = 10.0 ** round(np.log10(factor))
    shown = power if power != 1 and abs(np.log(factor / power)) < np.log(_UNFOLLOWED) else factor
    return f"its values are about {number(shown, 2)} times as large as usual: other units?"


def _deciles(column: Column, counts: np.ndarray | None = None) -> Floats:
    """Of the values that are not zero. By default, of the batch's."""
    values = column.kind.original(column.distinct)
    counts = column.incoming_counts if counts is None else counts
    below = (counts * (values != 0) * np.isfinite(values)).cumsum()
    return values[np.searchsorted(below, below[-1] * _DECILES)] if below[-1] else _DECILES * np.nan


def parts(scene: Scene) -> Iterator[Watch]:
    for feature in scene.numbers("feature", "target", "slow"):
        decimals = _usual_decimals(scene, feature)
        if decimals is not None:
            values = feature.column.kind.original(feature.levels[0])
            off = feature.rows_where(has_more_decimals(values, decimals))
            least = np.arcsin(np.sqrt(_LEAST_CONVERTED))
            family = of_shares(off, feature.present, least, direction=1, since=feature.since)
            also = np.flatnonzero(off > 0)
            yield Watch(partial(_partly, decimals), feature, family, also)


def _partly(decimals: int, look: Look) -> Iterator[Sign]:
    """Rows that have more decimals than the reference's, and another size too.

    More decimals alone are a finer instrument. Together they are a conversion of units.
    """
    feature, column = look.feature, look.column
    values = column.kind.original(column.distinct)
    counts = column.incoming_counts
    is_off = has_more_decimals(values, decimals)
    (before, now) = shares_of(column)
    off = counts * is_off
    on = counts * ~is_off * (values != 0)
    share = float((now - before)[is_off].sum())
    if off.sum() < _LEAST_ROWS or np.count_nonzero(off) < 2 or share <= 0:
        return
    if on.sum() < 2 * _LEAST_ROWS:
        if look.is_unusual and look.period != look.scene.batch:
            yield from _conversion(look)
        return
    factor = np.abs(_deciles(column, off)).mean() / np.abs(_deciles(column, on)).mean()
    draws = off.sum() / np.sqrt(feature.rows_per_draw)
    has_another_size = abs(np.log(factor)) > np.log(_UNFOLLOWED) + 0.7 / np.sqrt(draws)
    # A batch that rounds back to the reference's shares only kept more of its digits.
    gaps = np.cumsum(now - before)[:-1][np.diff(values.round(decimals)) > 0]
    if not has_another_size or np.abs(gaps).max(initial=0) < share / 10:
        return
    is_fault = share > _LEAST_CONVERTED + 3 * before @ is_off
    is_fault &= look.is_unusual or not before[is_off].any() or look.scene.past is None
    where = slice_holding(look, has_more_decimals(look.values, decimals))
    words = (
        f"{percent(share)} of its values{where.words + ',' if where else ''} are about "
        f"{number(factor, 2)} times as large as the others, and have more decimals: other units?"
    )
    rows: Selector | None = (
        None if feature.part else (Condition(feature.name, "more decimals", (decimals,)),)
    )
    rows = where.feature.where("in", where.value) if where else rows
    yield Sign(
        look.mark("converted", share, words, is_fault=bool(is_fault), is_certain=True, rows=rows)
    )


def _usual_decimals(scene: Scene, feature: Feature) -> int | None:
    """The fewest decimals that hold nine tenths of a usual period. None for unrounded values."""
    if feature.is_discrete and feature.role != "slow":
        return None
    values = feature.column.kind.original(feature.levels[0])
    is_past = feature.present > 0
    is_past[: min(feature.since + bool(feature.since), scene.batch - 1)] = is_past[-1] = False
    size = np.median(np.abs(feature.quantiles([0.01, 0.99])[is_past]).max(axis=1, initial=0))
    for decimals in np.flatnonzero(size * 10.0 ** np.arange(7) < _SIGNIFICANT).tolist():
        off = feature.rows_where(has_more_decimals(values, decimals)) / feature.present
        if np.median(off[is_past]) < 0.1:
            return decimals
    return None
