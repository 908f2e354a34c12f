"""Notice rows that belong together when no `group` says so. Every p-value assumes that none do.

There are three signs: a column that groups similar rows, repeated values that keep to one side, and
neighbouring rows that are alike. Each must pass a fixed size, plus a few standard errors.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from shiftguard._core.phrases import listed, quoted
from shiftguard._shift.classifier.clusters import Clusters, clusters_of
from shiftguard._shift.classifier.design import Design
from shiftguard._table.kinds.column import Column

_ADVICE = "Rows that belong together make p-values too small: name them with `group`."
_COLUMNS = 40
_ROWS = 5000


def dependence_warning(design: Design, reference: pd.DataFrame, markers: list[str]) -> str | None:
    table = design.table
    count = min(design.column_count, _COLUMNS)
    rows = np.flatnonzero(table.positions < min(table.reference_rows, _ROWS))
    rows = rows[np.argsort(table.positions[rows])]
    ranks = np.stack([design.ranks[j].take(table.codes[j, rows]) for j in range(count)])
    for name in markers[:5]:
        if _groups_alike_rows(reference[name].iloc[:_ROWS], ranks):
            return f"Rows that share a value of {quoted(name)} resemble each other. {_ADVICE}"
    # Copies of whole rows clump too, but the tests already allow for those.
    columns = table.columns[:count] if table.cluster_ids.max() > 0.95 * table.rows else []
    clumped = [column.name for column in columns if _keeps_to_one_side(column)]
    if clumped:
        names = listed(dict.fromkeys(clumped), most=3)
        return f"Values of {names} come in clumps, each on one side only. {_ADVICE}"
    if _neighbours_are_alike(ranks):
        return (
            "Neighbouring rows resemble each other. If that is more than a sort order, as in a "
            f"time series, the data is clustered. {_ADVICE}"
        )
    return None


def _neighbours_are_alike(ranks: np.ndarray) -> bool:
    """In several columns, beyond what sorting by one of them explains."""
    centred = ranks - ranks.mean(axis=1, keepdims=True)
    steps = np.diff(ranks, axis=1)
    is_sorted = ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)) & steps.any(axis=1)
    if is_sorted.any():
        key = centred[is_sorted.argmax()]
        centred = (centred - np.outer(centred @ key / (key @ key), key))[~is_sorted]
    lagged = (centred[:, 1:] * centred[:, :-1]).sum(axis=1) / ((centred**2).sum(axis=1) + 1e-12)
    return bool((lagged > 0.3 + 2 / np.sqrt(ranks.shape[1])).sum() >= max(2, len(ranks) / 4))


def _groups_alike_rows(labels: pd.Series, ranks: np.ndarray) -> bool:
    groups = clusters_of(labels)
    repeats = len(groups) - groups.max() - 1
    if groups.max() < 5 or repeats < max(20, len(groups) / 20):
        return False
    clusters = Clusters(groups, np.arange(len(groups)) % 2 == 0)
    alike = max(clusters.correlation(r[clusters.rows] - r.mean(), r.var()) for r in ranks)
    return alike > 0.1 + 4 / np.sqrt(repeats)


def _keeps_to_one_side(column: Column) -> bool:
    """Repeated values that favour a side more than chance allows, unlike their neighbours."""
    repeated = np.flatnonzero(column.counts[:50_000] > 1)
    if len(repeated) < 100:
        return False
    counts, incoming = column.counts[repeated], column.incoming_counts[repeated]
    share = incoming.sum() / counts.sum()
    if not 0.1 < share < 0.9:
        return False
    z = np.clip((incoming - share * counts) / np.sqrt(share * (1 - share) * counts), -3, 3)
    excess = np.mean(z**2) - 1
    return bool(excess > 0.3 + 5 / np.sqrt(len(z)) and np.mean(z[1:] * z[:-1]) < excess / 4)
