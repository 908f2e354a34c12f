"""Numbers that lie far outside the reference's, and one such value that stands for "unknown"."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.learner import Family, Finding, Floats
from shiftguard._checks.search.scene import MANY_VALUES, Feature, Scene, history, kept_periods, once
from shiftguard._checks.search.slices import slice_holding
from shiftguard._core.phrases import number, percent, quoted
from shiftguard._core.results.faults import Mark

#: The least move of a tail, as the inverse sinh of the column's usual ranges: about one range.
_LEAST_MOVE = 0.8
#: A calendar field wraps round, as from week 52 to week 1. Only a wild value lies farther out.
CALENDAR_RANGES = 20
#: Values that programs write for "unknown": -1, 0, 99, -999, 9999.9 and the like.
_USUAL_SENTINEL = re.compile(r"-1|0|-9|-?99+(\.9+)?")
#: A sentinel is a fault above this share of the rows, as other unsupported rows are.
LEAST_SENTINEL = 0.01


@once
@np.errstate(all="ignore")  # Values may be as large as a float can be, or infinite.
def tail_findings(scene: Scene) -> dict[Feature, Finding]:
    families = {}
    for feature in _numbers(scene) if scene.past else ():
        if not feature.counts.size:
            continue
        low, middle, high = np.nanmedian(feature.quantiles([0.02, 0.5, 0.98]), axis=0)
        pooled = feature.quantiles([0.15, 0.85], feature.counts[:-1].sum(axis=0, keepdims=True))
        width = max(high - low, np.ptp(pooled)) or max(abs(middle), 1)
        if feature.role != "feature" and feature.role != "target":
            width = CALENDAR_RANGES * max(width, 1)
        tails = np.arcsinh(np.clip((_tails(feature) - middle) / width, -1e12, 1e12))
        chance = 1 / np.maximum(feature.present[:, None], 1)
        families[feature] = Family(tails, chance, _LEAST_MOVE, np.array([-1, 1]), feature.since)
    return scene.search(families)


def far(scene: Scene) -> Iterator[Mark]:
    """Its value is how far the outermost 1% of rows lie beyond the reference, in its ranges."""
    for feature in _numbers(scene):
        finding = tail_findings(scene).get(feature)
        is_unusual = finding is not None and finding.is_unusual
        seen = np.flatnonzero(_ordinary_counts(scene, feature))
        counts, distinct = feature.column.incoming_counts, feature.column.distinct
        if not (len(seen) and counts.any() and (is_unusual or scene.stands_out(feature))):
            continue
        tail = min(max(0.01 * counts.sum(), 3), counts.sum() / 2)
        places = np.searchsorted(counts.cumsum(), [tail, counts.sum() - tail + 1]).clip(
            max=len(counts) - 1
        )
        (low, high), tails = (
            feature.column.kind.original(distinct[x]) for x in (seen[[0, -1]], places)
        )
        beyond = np.nan_to_num([low - tails[0], tails[1] - high] / np.abs(high - low or high or 1))
        side = finding.place if finding and is_unusual else int(beyond.argmax())
        if beyond[side] <= 0:
            continue
        edge, values = distinct[seen[[0, -1]][side]], scene.in_batch(feature)
        outside = values > edge if side else values < edge
        where = slice_holding(scene, outside, feature.name) if is_unusual else None
        words = (
            f"its values reach {quoted(feature.show(distinct[places[side]]))}"
            f"{where.words if where else ''}, which is {number(min(beyond[side], 1e12), 2)} times "
            "the reference's range beyond it"
        )
        rows = feature.where("<>"[side], edge)  # type: ignore[arg-type]
        if where is not None and len(np.unique(values[outside])) > 1:
            rows = where.feature.where("in", where.value)  # Its other values are as wrong.
        title = f"its {('smallest', 'largest')[side]} values"
        evidence = (
            history(title, _tails(feature)[:, side], are_shares=False) if is_unusual else None
        )
        yield feature.mark(beyond[side], words, is_fault=is_unusual, rows=rows, evidence=evidence)


def sentinels(scene: Scene) -> Iterator[Mark]:
    """One value that stands alone, well outside the reference's range. It needs no history."""
    for feature in _numbers(scene):
        column, counts = feature.column, feature.column.incoming_counts
        if counts.max() < 2 or not (before := _ordinary_counts(scene, feature)).any():
            continue
        for place in _lone_values(column.kind.original(column.distinct), before, counts):
            # A small reference may lack a rare but real value, such as a cap of 99999.
            if counts[place] * np.log1p(before.sum() / counts.sum()) < 2 + np.log(scene.tests):
                continue
            value, share = column.distinct[place], counts[place] / counts.sum()
            shown = quoted(feature.show(value))
            words = (
                f"{percent(share)} of its rows hold {shown}, far outside the reference's values: "
                "a sentinel for unknown?"
            )
            shares = np.bincount(scene.periods, feature.values == value) / scene.rows
            yield feature.mark(
                share,
                words,
                is_fault=bool(share > LEAST_SENTINEL),
                rows=feature.where("in", value),
                evidence=history(f"rows that hold {shown}", shares) if scene.past else None,
            )


def _lone_values(distinct: Floats, before: np.ndarray, counts: np.ndarray) -> Iterator[int]:
    seen = np.flatnonzero(before)
    quantiles = np.searchsorted(before.cumsum(), before.sum() * np.array([0.01, 0.25, 0.75, 0.99]))
    low, lower, upper, high = distinct[quantiles]
    for start, stop, edge in ((0, seen[0], seen[0]), (seen[-1] + 1, len(counts), seen[-1])):
        outside = counts[start:stop] * np.isfinite(distinct[start:stop])
        if not len(outside) or (rows := outside.max()) < 2:
            continue
        place = start + int(outside.argmax())
        value, gap = distinct[place], abs(distinct[place] - distinct[edge])
        # A season arrives by way of the values in between, and a sentinel does not.
        between = counts[min(place, edge) + 1 : max(place, edge)].sum()
        if rows < outside.sum() / 2 or between > rows:
            continue
        is_usual = _USUAL_SENTINEL.fullmatch(f"{value:.7g}") is not None
        is_common = rows > max(0.04 * counts.sum(), 2) and lower < upper
        # -1 is a sentinel among counts and prices, but not among falling temperatures.
        is_floor = before[edge] > 0.05 * before.sum() or between == 0
        if len(seen) >= MANY_VALUES:
            reach = is_usual * (upper - lower) or high - low
            stands_alone = gap > reach and between < rows / 4 and (is_usual or is_common)
        else:
            stands_alone = is_usual and abs(value) > 90 and gap > np.ptp(distinct[seen])
        if stands_alone or (is_usual and value < 0 <= distinct[edge] and is_floor):
            yield place


def _numbers(scene: Scene) -> list[Feature]:
    features = scene.having("feature", "target", "slow", "calendar")
    return [
        each for each in features if each.column.kind.is_number and not each.column.kind.is_boolean
    ]


def _tails(feature: Feature) -> Floats:
    """Periods by two: the values that 1% of the rows, and at least three, lie below and above."""
    tail = np.clip(2.5 / np.maximum(feature.present, 1), 0.01, 0.5)
    return feature.quantiles(np.stack([tail, 1 - tail], axis=1))


def _ordinary_counts(scene: Scene, feature: Feature) -> np.ndarray:
    """The reference's counts, without the values that only its broken periods reached."""
    counts, finding = feature.column.reference_counts, tail_findings(scene).get(feature)
    if finding is None or not finding.broken.any():
        return counts * np.isfinite(feature.column.distinct)
    held = feature.levels[0][feature.counts[:-1][kept_periods(feature, finding)].any(axis=0)]
    held, distinct = held[np.isfinite(held)], feature.column.distinct
    return counts * (
        (distinct >= held.min(initial=np.inf)) & (distinct <= held.max(initial=-np.inf))
    )


SENTINEL = Check("sentinel", "one value far outside the reference's fills many rows", sentinels)
FAR = Check("far", "its values lie far outside the reference's", far)
