"""A column whose values are spread as in no past period: a shift, or a fault if it moved alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Floats, as_share
from shiftguard._checks.scene import Scene, once
from shiftguard._checks.watch import Look, Sign, Watch
from shiftguard._core.phrases import percent, quoted
from shiftguard._table.time.past import Places

#: The least change that is a shift, on the scale of `of_shares`: from 50% to 58%.
_LEAST_SHIFT = 0.08
#: Whether others follow is a less sure sign. So a fault moves this share of the rows, and lies
#: this many times as far out as a shift must.
_LEAST_FAULT, _SURE = 0.2, 1.5
#: A shift stops nothing, so it needs less of a score than a fault does.
SHIFTED = 0.75
#: Numbers are cut at these quantiles. Categories keep this many of their commonest values.
_CUTS = np.array([0.03, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.97])
_CATEGORIES = 12


def watches(scene: Scene) -> Iterator[Watch]:
    for feature in scene.having("feature", "target") if scene.past else ():
        levels, counts = cells_of(scene, feature)
        family = feature.family_of(
            counts, _LEAST_SHIFT, is_pooled=not feature.is_discrete, may_drift=True
        )
        yield Watch(partial(_describe, levels, counts), feature, family, scene.judged)


@once
def cells_of(scene: Scene, feature: Feature) -> tuple[Places, Floats]:
    """Some levels, and each period's rows that hold each of them, or lie at or below it."""
    if feature.is_discrete:
        levels = feature.commonest(_CATEGORIES)
        return levels, feature.counts_of(levels)
    below = feature.totals.cumsum()
    levels = np.unique(np.searchsorted(below, _CUTS * below[-1]).clip(0, max(len(below) - 2, 0)))
    cell_of_level = np.searchsorted(levels, np.arange(len(below)))
    return levels, feature.counts(cell_of_level, len(levels)).cumsum(axis=1)


def leaning_of(look: Look) -> Floats:
    """For each row of the scene, by how much the period has more rows like it than the baseline."""
    feature = look.feature
    levels, counts = cells_of(look.scene, feature)
    usual = counts[look.baseline].sum(axis=0) / feature.present[look.baseline].sum()
    by_level = np.zeros(len(feature.totals))
    by_level[levels] = counts[look.period] / feature.present[look.period] - usual
    if not feature.is_discrete:
        by_level = by_level[::-1].cumsum()[::-1]
    return np.append(by_level, np.nan)[feature.levels[1]]


def _describe(levels: Places, counts: Floats, look: Look) -> Iterator[Sign]:
    feature, period = look.feature, look.period
    assert look.standing is not None
    if look.standing.score <= SHIFTED:
        return
    shares = counts[:, look.place] / feature.present
    usual = float(as_share(look.expected))
    value = quoted(feature.show(feature.levels[0][levels[look.place]]))
    if not feature.is_discrete and shares[period] < usual:
        shares = 1 - shares
        usual = 1 - usual
        value = f"over {value}"
    elif not feature.is_discrete:
        value = f"at most {value}"
    words = f"it is {value} in {percent(shares[period])} of rows, against a usual {percent(usual)}"
    size = abs(shares[period] - usual)
    score = look.standing.score
    leaning = leaning_of(look)
    shown = {"is_fault": True, "evidence": look.history(f"rows in which it is {value}", shares)}
    yield Sign(look.mark("shift", size, words, **shown), leaning, weight=score)

    is_large = size * feature.present[period] > _LEAST_FAULT * look.scene.rows[period]
    # A column that has jumped nearly as far before will jump again.
    earlier = (counts / feature.present[:, None])[look.baseline & (feature.present > 0)]
    has_jumped = _SURE * np.abs(np.diff(earlier, axis=0)).max(initial=0) > size
    if score > _SURE and is_large and not has_jumped and feature.role == "feature":
        words += ", and the columns that go with it did not move"
        mark = look.mark("moved_alone", size, words, **shown)
        yield Sign(mark, leaning, is_natural=True, weight=score)
