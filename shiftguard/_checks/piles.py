"""One value that has taken over many rows, as a default or a stuck sensor does."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.check import Check
from shiftguard._checks.followers import others_follow
from shiftguard._checks.learner import Family, Finding, Floats, lean
from shiftguard._checks.scene import Feature, Scene, history, kept_periods, once
from shiftguard._checks.slices import slice_holding
from shiftguard._core.phrases import percent, quoted
from shiftguard._core.results.faults import Mark

#: The least rise, in the arcsine of a share's root: from none to 6%, or from 20% to 43%.
_LEAST_RISE = 0.25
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
def _findings(scene: Scene) -> dict[tuple[Feature, bool], tuple[int, Finding]]:
    """By feature, and by whether the values lie at an end of it: the level that rose most.

    A season piles rows up on a floor or a cap. That must not excuse a pile anywhere else.
    """
    families, levels = {}, {}
    for feature in scene.having("feature", "target") if scene.past else ():
        if feature.is_discrete or feature.counts.max(initial=0) < 3:
            continue
        rows = np.where(feature.present > 0, feature.present, np.nan)[:, None]
        shares = feature.counts / np.nan_to_num(rows, nan=1)
        largest = np.sort(np.argsort(-shares.max(axis=0), kind="stable")[:_VALUES])
        angles = np.arcsin(np.sqrt(shares[:, largest]))
        rises = angles - np.median(angles[feature.since : -1], axis=0)
        is_end = _is_end(feature.counts[:-1].sum(axis=0))[largest]
        for at_end in (True, False):
            if len(chosen := np.flatnonzero(is_end == at_end)):
                levels[feature, at_end] = int(largest[chosen[rises[-1, chosen].argmax()]])
                highest = rises[:, chosen].max(axis=1, keepdims=True)
                families[feature, at_end] = Family(
                    highest, 0.25 / rows, _LEAST_RISE, 1, feature.since
                )
    return {key: (levels[key], found) for key, found in scene.search(families).items()}


def piles(scene: Scene, *, at_end: bool) -> Iterator[Mark]:
    for feature in scene.having("feature", "target"):
        value = _piled_value(scene, feature, at_end)
        if value is None and not scene.stands_out(feature):
            continue
        before, after = feature.shares
        rises = (after - before) * (at_end == (_is_end(before) & (not feature.is_discrete)))
        place = rises.argmax() if value is None else np.searchsorted(feature.column.distinct, value)
        # The share of the other rows that it took over, less what chance gives.
        chance = 2 * np.sqrt(after[place] / max(feature.column.incoming_counts.sum(), 1))
        rise = (after - before)[place] - chance * (value is None) * np.sqrt(1 - after[place])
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
        is_fault &= should_differ > (_SHOULD_DIFFER + np.log(scene.tests)) * scene.rows_per_unit
        if is_fault:
            is_fault = not others_follow(
                scene, feature, _holding(feature, feature.column.distinct[top])
            )
        if factor > 1:
            yield _mark(scene, feature, top, factor, "stuck?", bool(is_fault))


def _piled_value(scene: Scene, feature: Feature, at_end: bool) -> float | None:
    level, finding = _findings(scene).get((feature, at_end), (0, None))
    if finding is None or not finding.is_unusual:
        return None
    value = feature.levels[0][level]
    if _is_smooth(feature, value):
        return None
    kept = kept_periods(feature, finding)
    return None if others_follow(scene, feature, _holding(feature, value), kept) else value


def _is_smooth(feature: Feature, value: float) -> bool:
    """A shift lifts a value's neighbours with it. A default takes from them as from all others."""
    (before, after), place = feature.shares, np.searchsorted(feature.column.distinct, value)
    below = before.cumsum()
    low = min(np.searchsorted(below, below[place] - before[place] - _NEIGHBOURS), place)
    high = np.searchsorted(below, below[place] + _NEIGHBOURS) + 1
    sides = [slice(low, place), slice(place + 1, high)]
    near = max(after[x].sum() / max(before[x].sum(), _NEIGHBOURS / 5) for x in sides)
    rest = (1 - after[low:high].sum()) / max(1 - before[low:high].sum(), 1e-9)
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
