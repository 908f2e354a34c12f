"""One value that has taken over many rows, as a default or a stuck sensor does."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from shiftguard._checks.search.check import Check
from shiftguard._checks.search.followers import others_follow
from shiftguard._checks.search.learner import Family, Floats, lean
from shiftguard._checks.search.scene import Feature, Scene, history, kept_periods, once
from shiftguard._checks.search.slices import slice_holding
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark
from shiftguard._table.time.past import Places

#: The least rise, in the arcsine of a share's root: from none to 6%, or from 20% to 43%.
_LEAST_RISE = 0.25
#: Fewer equal values than this come about in any spell of steady weather or trade.
_LEAST_ROWS = 10
#: The search looks at this many values of a column: those with the largest share of any period.
_VALUES = 64
#: A constant column is a fault only if so many independent rows should have differed. A value
#: that is merely rare is absent from that many by chance about once in 400,000 batches.
_SHOULD_DIFFER = 13
#: A value's neighbours are the nearest values that hold this share of the reference's rows.
_NEIGHBOURS = 0.05
#: No shift lifts one value this many times as much as its neighbours.
_SPIKE = 4


@once
def _piles(scene: Scene) -> dict[tuple[Feature, bool], float]:
    """The piled value, by feature and by whether it lies at an end of the feature's values.

    A season piles rows up on a floor or a cap. That must not excuse a pile anywhere else. Zero is
    the commonest default, so it is also held against its own past alone.
    """
    families: dict[tuple[Feature, bool, int, bool], Family] = {}
    for feature in scene.having("feature", "target") if scene.past else ():
        if feature.is_discrete or feature.counts.max(initial=0) < 3:
            continue
        shares = feature.counts / np.maximum(feature.present, 1)[:, None]
        chance = 0.25 / np.where(feature.present > 0, feature.present, np.nan)[:, None]
        levels = np.sort(np.argsort(-shares.max(axis=0), kind="stable")[:_VALUES])
        usual = np.median(shares[feature.since : -1, levels], axis=0)
        expected = np.minimum(usual * _lift_of_neighbours(feature, levels), 1)
        rises = np.arcsin(np.sqrt(shares[:, levels])) - np.arcsin(np.sqrt(expected))
        is_end = _is_end(feature.counts[:-1].sum(axis=0))[levels]
        is_zero = feature.column.kind.original(feature.levels[0][levels]) == 0
        for among in (is_end, ~is_end, is_zero):
            if len(chosen := np.flatnonzero(among)):
                top, highest = chosen[rises[-1, chosen].argmax()], rises[:, chosen].max(axis=1)
                key = feature, bool(is_end[top]), int(levels[top]), among is is_zero
                families[key] = Family(highest[:, None], chance, _LEAST_RISE, 1, feature.since)
    found = {}
    for (feature, at_end, level, _), finding in scene.search(families).items():
        value, kept = feature.levels[0][level], kept_periods(feature, finding)
        is_large = finding.is_unusual and feature.counts[-1, level] >= _LEAST_ROWS
        is_abrupt = is_large and not _is_smooth(feature, value)
        if is_abrupt and not others_follow(scene, feature, _holding(feature, value), kept):
            found[feature, at_end] = value
    return found


def _lift_of_neighbours(feature: Feature, levels: Places) -> Floats:
    """Periods by levels: how many times their usual rows the values beside each one have.

    It is at least 1. A value whose neighbours merely thin out has not taken over any rows.
    """
    below = np.pad(feature.counts.cumsum(axis=1), ((0, 0), (1, 0)))
    usual = below[feature.since : -1].sum(axis=0)
    usual /= max(usual[-1], 1)
    lifts = []
    for start, stop in zip(*_neighbours(usual, levels), strict=True):
        expected = (usual[stop] - usual[start]) * below[:, -1:]
        lifts.append((below[:, stop] - below[:, start] + (expected > 0)) / (expected + 1))
    return np.maximum(*lifts).clip(min=1)


def _neighbours(below: Floats, levels: Any) -> tuple[list[Any], list[Any]]:
    """Where the neighbours on each side start, and stop. `below` is the share before each value."""
    low = np.searchsorted(below, below[levels] - _NEIGHBOURS, side="right") - 1
    high = np.searchsorted(below, below[levels + 1] + _NEIGHBOURS)
    return [low.clip(0), levels + 1], [levels, high.clip(max=len(below) - 1)]


def piles(scene: Scene, *, at_end: bool) -> Iterator[Mark]:
    for feature in scene.having("feature", "target"):
        value = _piles(scene).get((feature, at_end))
        if value is None and not scene.stands_out(feature):
            continue
        before, after = feature.shares
        is_end = _is_end(before) & (not feature.is_discrete)
        rises = np.where(is_end == at_end, after - before, 0)
        place = rises.argmax() if value is None else np.searchsorted(feature.column.distinct, value)
        # The share of the other rows that it took over, less what chance gives.
        chance = 2 * np.sqrt(after[place] / max(feature.column.incoming_counts.sum(), 1))
        rise = (rises if value is None else after - before)[place] - chance * (
            value is None
        ) * np.sqrt(1 - after[place])
        if (taken := rise / max(1 - before[place], 0.5)) > 0 or value is not None:
            yield _mark(scene, feature, int(place), taken, "a default value?", value is not None)


def stuck(scene: Scene) -> Iterator[Mark]:
    """Its value is how many times fewer rows differ from the commonest value than should."""
    for feature in filter(scene.stands_out, scene.having("feature", "target")):
        counts, (before, after) = feature.column.incoming_counts, feature.shares
        top, rows = int(counts.argmax()), counts.sum()
        factor = (rows * (1 - before[top]) + 1) / (rows - counts[top] + 1)
        should_differ = factor
        if scene.past is not None and feature.counts.size:  # As many as in a period with few.
            differing = 1 - feature.counts.max(axis=1) / np.maximum(feature.present, 1)
            should_differ = min(factor, rows * lean(differing[feature.since : -1]))
        is_fault = after[top] == 1 and before.max() < 1
        is_fault &= should_differ > (_SHOULD_DIFFER + np.log(scene.tests)) * scene.rows_per_cluster
        if is_fault and scene.past is None:  # One reference cannot show that it is no subgroup.
            holding = _holding(feature, feature.column.distinct[top])
            is_fault = not others_follow(scene, feature, holding)
        if factor > 1:
            yield _mark(scene, feature, top, factor, "stuck?", bool(is_fault))


def _is_smooth(feature: Feature, value: float) -> bool:
    """A shift lifts a value's neighbours with it. A default takes from them as from all others."""
    (before, after), place = feature.shares, np.searchsorted(feature.column.distinct, value)
    (low, _), (_, high) = _neighbours(np.append(0, before.cumsum()), place)
    sides = [slice(low, place), slice(place + 1, high)]
    near = max(after[x].sum() / max(before[x].sum(), _NEIGHBOURS / 5) for x in sides)
    rest = (1 - after[low:high].sum() + _NEIGHBOURS * near) / (
        1 - before[low:high].sum() + _NEIGHBOURS
    )
    own = after[place] / max(before[place], 1e-9)
    # On a smooth curve the neighbours' ratio lies well on the way from the others' to its own.
    return bool(near**2 > own * rest and own < _SPIKE * near)


def _is_end(counts: Floats) -> np.ndarray:
    below = counts.cumsum() / max(counts.sum(), 1e-9)
    return (np.append(0, below[:-1]) < 0.02) | (below > 0.98)


def _holding(feature: Feature, value: float) -> Floats:
    return np.where(np.isnan(feature.values), np.nan, feature.values == value)


def _mark(
    scene: Scene, feature: Feature, place: int, size: float, guess: str, is_fault: bool
) -> Mark:
    value, (before, after) = feature.column.distinct[place], feature.shares
    shown, evidence, where = quoted(feature.show(value)), None, None
    if is_fault and scene.past is not None:
        shares = np.bincount(scene.periods, feature.values == value) / np.maximum(
            feature.present, 1
        )
        evidence = history(f"rows that hold {shown}", shares)
        where = slice_holding(scene, scene.in_batch(feature) == value, feature.name)
    words = (
        f"it is {shown} in {percent(after[place])} of rows{where.words if where else ''}, against "
        f"{percent(before[place])} of the reference's: {guess}"
    )
    if after[place] == 1:
        words = f"it is stuck on {shown} in every row, though it varied in the reference"
    rows = feature.where("in", value)
    return feature.mark(size, words, is_fault=is_fault, rows=rows, evidence=evidence)


STUCK = Check("constancy", "it no longer varies as it did", stuck)
PILE = Check("pile", "one value has taken over many rows", partial(piles, at_end=False))
END_PILE = Check(
    "end_pile",
    "its smallest or largest value has taken over many rows",
    partial(piles, at_end=True),
)
