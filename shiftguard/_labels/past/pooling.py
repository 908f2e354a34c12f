"""Whether the latest periods together show a loss that no one of them has the labels to show.

The batch is pooled with the periods just before it, one more at a time, and each pool is held
against the periods before that. The clearest pool says when the loss began. Bonferroni's rule pays
for that search, so a model that is as good as ever is called worse in at most alpha of the periods.

A period has luck of its own that its rows share, and neighbouring periods share theirs in part.
Both are measured on the earlier periods, so that an ordinary run of hard days is no evidence.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.results.labels import Pooled
from shiftguard._labels.inference import p_value_of_largest, standardised, sum_by
from shiftguard._labels.labelled import LEAST_ROWS, LabelledRows
from shiftguard._labels.metrics import as_metric
from shiftguard._labels.models import Models
from shiftguard._labels.steps.performance import measured

#: A pool holds at most four weeks of days, and at most half of the periods.
_MOST_PERIODS = 28


def pooled_loss(data: LabelledRows, models: Models, starts: Sequence[str]) -> Pooled | None:
    """None unless the batch is labelled, and the clearest loss spans several periods up to it."""
    if not (starts and data.is_labelled_incoming.any()):
        return None
    periods = np.where(data.is_labelled_incoming, len(starts), data.periods)
    is_dated = periods >= 0
    whole = measured(data, models, is_dated)
    if whole is None:
        return None
    # Periods are numbered back from the batch, leaving out those with no labels.
    present, ages = np.unique(-periods[is_dated], return_inverse=True)
    influence, clusters = whole[1][is_dated], data.cluster_ids[is_dated]
    # A period's variance by chance is summed over its cells: its rows that share a cluster.
    cells, cell_of_row = np.unique(clusters * len(present) + ages, return_inverse=True)
    by_chance = sum_by(cells % len(present), sum_by(cell_of_row, influence) ** 2)
    masses = sum_by(ages, data.weights[is_dated])
    size, p_value = clearest_pool(sum_by(ages, influence), masses, by_chance)

    first = -present[size - 1]
    is_pooled = periods >= first
    if size == 1 or is_pooled.sum() < LEAST_ROWS:
        return None
    sides = [measured(data, models, rows) for rows in (is_dated & ~is_pooled, is_pooled)]
    losses = [side[0] for side in sides if side]
    if len(losses) < 2 or losses[1] <= losses[0]:
        return None
    before, after = (as_metric(loss, data.target.metric) for loss in losses)
    return Pooled(size, starts[first], int(is_pooled.sum()), before, after, p_value)


def clearest_pool(sums: Floats, masses: Floats, by_chance: Floats) -> tuple[int, float]:
    """How many periods it holds, and its p-value. A pool of 1 means that there is none.

    Each period, the batch first, gives its rows' summed loss, their weight, and the variance that
    chance alone gives that sum.
    """
    sizes = range(1, min(len(sums) // 2, _MOST_PERIODS) + 1)
    if len(sizes) < 2:
        return 1, 1.0
    z_scores = np.array([_z_score(sums, masses, by_chance, size) for size in sizes])
    size = sizes[z_scores.argmax()]
    # A loss that has ended, as when the model was replaced, leaves the very latest periods better.
    level = sums[size:].sum() / masses[size:].sum()
    rises = np.cumsum(sums[:size]) / np.cumsum(masses[:size]) - level
    if rises.min() < rises[-1] / 2:
        return 1, 1.0
    return size, p_value_of_largest(z_scores, len(sums) - size - 1, sides=1)


def _z_score(sums: Floats, masses: Floats, by_chance: Floats, size: int) -> float:
    """By how many standard errors the first `size` periods are worse than the others."""
    pool, earlier = masses[:size].sum(), masses[size:].sum()
    contrast = np.repeat([1 / pool, -1 / earlier], [size, len(sums) - size])
    strays = sums[size:] - masses[size:] * sums[size:].sum() / earlier
    # What the earlier periods vary by beyond chance is their own luck.
    excess = max(strays @ strays - by_chance[size:].sum(), 0)
    correlation = np.clip(strays[1:] @ strays[:-1] / (excess + 1e-300), 0, 1)
    # Luck that fades by this factor a period multiplies the variance of a pool's mean by `shared`.
    lags = np.arange(1, size)
    shared = 1 + 2 * (1 - lags / size) @ correlation**lags
    luck = shared * excess * masses**2 / (masses[size:] @ masses[size:])
    # A few labels may happen to agree, so the earlier periods' chance is a floor.
    chance = np.maximum(by_chance, masses * by_chance[size:].sum() / earlier)
    return float(standardised(contrast @ sums, contrast**2 @ (chance + luck)))
