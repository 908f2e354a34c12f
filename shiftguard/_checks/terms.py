"""A column as a few numbers for each row, for the checks that relate columns to each other."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shiftguard._checks.feature import Feature
from shiftguard._checks.learner import Floats
from shiftguard._checks.scene import Scene, once
from shiftguard._shift.counting import middles
from shiftguard._table.time.past import Places

Terms = NDArray[np.float32]

#: Columns are related to the others of their block, so that time grows linearly with columns.
BLOCK = 40
#: A number's rank enters as this many cosine waves, so that a bend counts as well as a slope.
_WAVES = np.pi * np.arange(1, 4, dtype=np.float32)
#: A category enters as a flag for each of its commonest values.
_FLAGS = 8


def in_blocks(features: list[Feature]) -> list[list[Feature]]:
    return [features[start : start + BLOCK] for start in range(0, len(features), BLOCK)]


def terms_of(feature: Feature, *, within_periods: bool = False) -> Terms:
    """Terms by rows. Ranks within periods know nothing of seasons. A null gets the usual value."""
    is_null = np.isnan(feature.values)
    if not feature.is_discrete:
        return waves(ranks_of(feature, within_periods=within_periods)) * ~is_null
    levels = flagged_levels(feature)
    flags = (feature.levels[1] == levels[:, None]).astype(np.float32)
    flags[:, is_null] = (feature.totals[levels] / feature.totals.sum())[:, None]
    return flags


@once
def centred_terms(scene: Scene, block: int) -> tuple[Terms, NDArray[np.str_]]:
    """The terms of one block of features, less their means, and the column that each is of."""
    features = in_blocks(scene.having("feature"))[block]
    parts = [terms_of(each) for each in features]
    terms = np.vstack(parts)
    terms -= terms.mean(axis=1, keepdims=True)
    return terms, np.repeat([each.name for each in features], list(map(len, parts)))


def label_terms(label: Feature) -> Terms:
    """Of a number only the first wave, which turns its sign when the labels are reversed."""
    return terms_of(label, within_periods=True)[: None if label.is_discrete else 1]


def flagged_levels(feature: Feature) -> Places:
    """Of two values, the rarer says all."""
    commonest = feature.commonest(_FLAGS)
    return commonest[1:] if len(commonest) == 2 else commonest


def ranks_of(feature: Feature, *, within_periods: bool) -> Floats:
    """From 0 to 1. That of a null means nothing."""
    if not within_periods:
        return np.append(middles(feature.totals), 0)[feature.levels[1]]
    periods, _, rows = feature.cells
    earlier = feature.present.cumsum() - feature.present
    ranks = (rows.cumsum() - rows / 2 - earlier[periods]) / feature.present[periods]
    return np.append(ranks, 0)[feature.cell_of_row]


def waves(ranks: Floats) -> Terms:
    return np.cos(np.outer(_WAVES, ranks.astype(np.float32)))
