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

from shiftguard._core.results.labels import Pooled
from shiftguard._labels.inference import Floats, p_value_of_largest, standardised, sum_by
from shiftguard._labels.labelled import LEAST_ROWS, LabelledRows
from shiftguard._labels.models import Models
from shiftguard._labels.steps.metrics import as_metric
from shiftguard._labels.steps.performance import measured

#: A pool holds at most four weeks of days, and at most half of the periods.
_MOST_PERIODS = 28


def pooled_loss(data: LabelledRows, models: Models, starts: Sequence[str]) -> Pooled | None:
    """None unless several periods are worse together than the batch is alone, up to the batch."""
    periods = np.where(data.is_labelled_incoming, len(starts), data.periods)
    is_dated = periods >= 0
    whole = measured(data, models, is_dated) if data.is_labelled_incoming.any() else None
    # Periods are numbered back from the batch, leaving out those with no labels.
    present, ages = np.unique(-periods[is_dated], return_inverse=True)
    if whole is None or len(present) < 4:
        return None

    # Each period's part in the mean loss, its share of the rows, and that part's chance variance.
    influence, weights = whole[1][is_dated], data.weights[is_dated]
    sums, masses = sum_by(ages, influence), sum_by(ages, weights) / weights.sum()
    cells, cell_of_row = np.unique([ages, data.cluster_ids[is_dated]], axis=1, return_inverse=True)
    by_chance = sum_by(cells[0], sum_by(cell_of_row.ravel(), influence) ** 2)

    sizes = range(1, min(len(present) // 2, _MOST_PERIODS) + 1)
    z_scores = np.array([_z_score(sums, masses, by_chance, size) for size in sizes])
    size = sizes[z_scores.argmax()]
    is_pooled = periods >= -present[size - 1]
    before, after = (measured(data, models, rows) for rows in (is_dated & ~is_pooled, is_pooled))
    if size == 1 or before is None or after is None or is_pooled.sum() < LEAST_ROWS:
        return None
    # A loss that has ended, as when the model was replaced, leaves the very latest periods better.
    rises = (
        np.cumsum(sums[:size]) / np.cumsum(masses[:size]) - sums[size:].sum() / masses[size:].sum()
    )
    if rises[-1] <= 0 or rises.min() < rises[-1] / 2:
        return None
    return Pooled(
        periods=size,
        since=starts[-present[size - 1]],
        labelled_rows=int(is_pooled.sum()),
        before=as_metric(before[0], data.target.metric),
        observed=as_metric(after[0], data.target.metric),
        p_value=p_value_of_largest(z_scores, len(present) - size - 1, sides=1),
    )


def _z_score(sums: Floats, masses: Floats, by_chance: Floats, size: int) -> float:
    """By how many standard errors the first `size` periods are worse than the others."""
    pool, earlier = masses[:size].sum(), masses[size:].sum()
    contrast = np.repeat([1 / pool, -1 / earlier], [size, len(sums) - size])
    strays = sums[size:] - masses[size:] * sums[size:].sum() / earlier
    # What the earlier periods vary by beyond chance is their own luck.
    excess = max(strays @ strays - by_chance[size:].sum(), 0)
    lasting = np.clip(strays[1:] @ strays[:-1] / (excess + 1e-300), 0, 1 - 1e-9)
    shared = min((1 + lasting) / (1 - lasting), size)
    luck = shared * excess * masses**2 / (masses[size:] @ masses[size:])
    # A few labels may happen to agree, so the earlier periods' chance is a floor.
    chance = np.maximum(by_chance, masses * by_chance[size:].sum() / earlier)
    return float(standardised(contrast @ sums, contrast**2 @ (chance + luck)))
