"""Whether the weights worked: how far apart the two sides are in each column, before and after.

The measure is the standardised mean difference. Its scale is the spread of the two sides before
weighting, so that weights cannot look better by widening a column.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.results.weights import Balance
from shiftguard._shift.classifier.domain import Domain
from shiftguard._table.kinds.column import BINS, NULL


def balance(domain: Domain, on_reference: Floats) -> tuple[Balance, ...]:
    """Every compared column, the furthest apart first. `on_reference` is in input order."""
    table, carried = domain.design.table, domain.weights
    weighted = np.append(on_reference, np.zeros(table.incoming_rows))[table.positions]
    masses = np.stack([carried * table.is_incoming, carried * ~table.is_incoming, weighted])
    masses /= masses.sum(axis=1, keepdims=True)

    means: np.ndarray
    squares: np.ndarray
    # An embedding or a text is several features of one name.
    by_name: dict[str, list[Floats]] = {}
    for column, values, codes in zip(table.columns, table.values, table.codes, strict=True):
        if column.is_category:
            means = squares = np.stack([np.bincount(codes, mass, BINS) for mass in masses])
        else:
            means, squares = _moments(values, codes == NULL, masses)
        spread = np.sqrt((squares - means**2)[:2].mean(axis=0).clip(1e-12))
        by_name.setdefault(column.name, []).append((means[0] - means[1:]) / spread)

    found = [
        Balance(name, *(float(max(each, key=abs)) for each in np.hstack(parts)))
        for name, parts in by_name.items()
    ]
    return tuple(sorted(found, key=lambda each: -round(abs(each.before), 6)))


def _moments(values: np.ndarray, is_null: np.ndarray, masses: Floats) -> tuple[Floats, Floats]:
    """Under each mass, the mean and mean square of a column's numbers, and of its null flag."""
    is_known = np.isfinite(values)
    known = np.where(is_known, values, 0).astype(float)
    # On a scale of about 1, so that one floor on the spread suits every column.
    known /= np.abs(known).max() or 1
    totals = (masses @ is_known).clip(1e-12)
    nulls = masses @ is_null
    means = masses @ known / totals
    squares = masses @ known**2 / totals
    return np.column_stack([means, nulls]), np.column_stack([squares, nulls])
