"""How many rows each segment should have in the batch, and the chance of as few as it has."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd

from shiftguard._checks.learner import limit_after
from shiftguard._core.arrays import Floats, Places
from shiftguard._core.options import LEAST_ROWS, Options
from shiftguard._core.results.segments import Presence
from shiftguard._table.reading.segments import Name, positions_by_segment
from shiftguard._table.time.timing import MOST_PERIODS

#: The learner's limit lies half as far again as the leanest ordinary period, so this share of the
#: way to it just takes that period in.
_LEAN = 0.7
#: The least fall that matters, as a logarithm. The policy asks for far more.
_LEAST_FALL = 0.1


def presences_of(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    options: Options,
    names: list[Name],
    counts: tuple[Counter[Name], Counter[Name]],
    periods: Places | None,
) -> dict[Name, Presence]:
    """`periods` holds the past period of each row of the reference's sample, or -1."""
    from scipy.stats import hypergeom

    column = str(options.segment)
    rows = np.array([[side[name] for name in names] for side in counts])
    odds = _usual_odds(*rows)
    # What counts as one draw: a row, or else a group, since its rows come and go together.
    draws = rows
    totals = np.array([rows[0].sum(), round(odds * rows[0].sum())])
    if (group := options.group) not in (None, column):
        draws = np.array([_groups_holding(s, column, group, names) for s in samples])
        totals = np.array([sample[group].nunique(dropna=False) for sample in samples])
    in_either = np.minimum(draws.sum(axis=0), totals.sum())
    p_values = np.nan_to_num(hypergeom.cdf(draws[1], totals.sum(), in_either, totals[1]), nan=1)
    fewest = _fewest_past_rows(samples[0][column], periods, names, rows[0] * odds)
    return {
        name: Presence(float(rows[0, j] * odds), float(p_values[j]), fewest[j])
        for j, name in enumerate(names)
    }


def _usual_odds(reference: Places, incoming: Places) -> float:
    """Incoming rows for each reference row. One segment that booms must not dwarf the rest."""
    overall = float(incoming[reference > 0].sum() / reference.sum())
    telling = (reference >= LEAST_ROWS) & (incoming > 0)
    if not telling.any():
        return overall
    typical = np.quantile(incoming[telling] / reference[telling], 0.5, method="higher")
    return min(overall, float(typical))


def _groups_holding(sample: pd.DataFrame, column: str, group: str, names: list[Name]) -> list[int]:
    positions = positions_by_segment(sample[column])
    return [sample[group].take(positions.get(name, [])).nunique(dropna=False) for name in names]


def _fewest_past_rows(
    column: pd.Series,
    periods: Places | None,
    names: list[Name],
    expected: Floats,
) -> list[float | None]:
    """`expected`, scaled to each segment's lowest ordinary share of a period since it appeared."""
    if periods is None:
        return [None] * len(names)
    positions = positions_by_segment(column)
    sizes = np.bincount(periods + 1)[1:]
    fewest: list[float | None] = []
    for name, rows in zip(names, expected, strict=True):
        counts = np.bincount(periods[positions.get(name, [])] + 1, minlength=len(sizes) + 1)[1:]
        since = (counts.cumsum() > 0) & (sizes > 0)
        if since.any():
            rarities = np.log(sizes[since] / np.maximum(counts[since], 0.5))[-MOST_PERIODS:]
            lowest = np.exp(-limit_after(rarities, _LEAST_FALL, _LEAN))
            fewest.append(float(rows * lowest * sizes.sum() // counts.sum()))
        else:
            fewest.append(None)
    return fewest
