"""Tests on one feature at a time, which see faults in a few rows that an AUC hides.

Each test is a score per bin, fixed without looking at the sides, so under no shift its sum
over the incoming rows has a known permutation distribution.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, expit, log_ndtr

from shiftguard._core.arrays import Floats, Mask, Places
from shiftguard._shift.classifier.design import Design
from shiftguard._table.kinds.column import BINS, NULL
from shiftguard._table.kinds.text import telling_features

#: How the false alarms allowed are split. Location gets most, because gentle drift is the
#: hardest to see; faults give far smaller p-values and need little.
SHARES = {
    "location": 0.55,
    "relation": 0.15,
    "value": 0.09,
    "classifier": 0.06,
    "shape": 0.05,
    "spread": 0.04,
    "tails": 0.03,
    "nulls": 0.03,
    # On top of the others, and only where a column holds text. Shares are scaled to sum to 1.
    "text": 0.6,
}
#: The test of a number's shape compares this many quantile cells.
_SHAPE_CELLS = 8
#: The tails that are tested, as shares of the rows; they end where the bins do.
_TAIL_SHARES = np.array([0.001, 0.0035, 0.01, 0.02, 0.042])


@dataclass(frozen=True, eq=False)
class ColumnTests:
    """One family of tests: the feature that each is about, and its log p-value."""

    features: Places
    log_p: Floats


def run_column_tests(design: Design) -> dict[str, ColumnTests]:
    sizes, count = design.sizes, design.column_count
    is_column = np.arange(len(sizes)) < count
    levels = (sizes[:, :NULL] > 0).sum(axis=1)
    has_order = is_column & (levels > 1) & (design.is_ordered | (levels == 2))
    ordered = np.flatnonzero(has_order)
    unordered = np.flatnonzero(is_column & ~has_order)
    graded = np.flatnonzero(has_order & (levels > 2))
    pairs = np.flatnonzero(~is_column)
    telling = telling_features(design.table.columns)
    with_nulls = np.flatnonzero(sizes[:, NULL] > 0)

    spread = design.ranks[graded] ** 2
    present = sizes[graded, :NULL]
    spread[:, NULL] = (spread[:, :NULL] * present).sum(axis=1) / present.sum(axis=1)
    location = _test(design, ordered, design.ranks[ordered])
    categories = _shape(design, unordered)
    return {
        "location": ColumnTests(
            np.concatenate([location.features, categories.features]),
            np.concatenate([location.log_p, categories.log_p]),
        ),
        "relation": _test(design, pairs, np.tile(np.arange(float(BINS)), (len(pairs), 1))),
        "value": _single_bins(design, is_column & (levels > 2)),
        "shape": _shape(design, graded),
        "spread": _test(design, graded, spread),
        "tails": _tails(design, graded),
        "nulls": _test(design, with_nulls, np.eye(BINS)[np.full(len(with_nulls), NULL)]),
        # A new subject fills the upper tail of these features, which exponential scores weigh most.
        "text": _test(design, telling, -np.log(0.5 - np.minimum(design.ranks[telling], 0.499))),
    }


def joint_p_value(families: dict[str, Floats]) -> float:
    """Weighted Simes: valid for independent and for positively dependent tests."""
    run = {name: log_p for name, log_p in families.items() if len(log_p)}
    log_p = np.concatenate(list(run.values()))
    weights = np.concatenate([np.full(len(p), SHARES[name] / len(p)) for name, p in run.items()])
    weights /= weights.sum()
    ranked = np.sort(log_p - np.log(weights)) - np.log(np.arange(1, len(log_p) + 1))
    return p_from_log(ranked.min())


def p_from_log(log_p: float) -> float:
    """At most 1, and never exactly 0."""
    return float(np.exp(min(max(log_p, -690), 0)))


def _test(design: Design, features: Places, scores: Floats) -> ColumnTests:
    """`scores` holds, for each of these features, a score for each bin."""
    sizes, incoming = design.sizes[features], design.incoming_sizes[features]
    bins = (design.codes[feature] for feature in features)
    effects = np.array([*map(design.clusters.binned_design_effect, scores, bins, sizes)])
    return ColumnTests(features, _log_p(scores, sizes, incoming, effects))


def _least_rows(design: Design) -> float:
    """Fewer rows could not be significant even if all on one side, and would dilute the rest."""
    table = design.table
    return float(8 / -np.log(min(table.reference_rows, table.incoming_rows) / table.rows))


def _tails(design: Design, features: Places) -> ColumnTests:
    """Outliers spread over several bins, each too small to be significant alone."""
    ranks, sizes = design.ranks[features], design.sizes[features]
    beyond = np.stack([-ranks, ranks], axis=1)[:, :, None, :] > 0.5 - _TAIL_SHARES[:, None]
    rows = (beyond * sizes[:, None, None, :]).sum(axis=3)
    tested = np.nonzero((rows >= _least_rows(design)) & (np.diff(rows, prepend=0) > 0))
    return _test(design, features[tested[0]], beyond[tested].astype(float))


def _single_bins(design: Design, included: Mask) -> ColumnTests:
    """Each bin that is large enough, against all others."""
    table, clusters = design.table, design.clusters
    features, bins = np.nonzero((design.sizes[:, :NULL] >= _least_rows(design)) & included[:, None])
    inside, incoming = design.sizes[features, bins], design.incoming_sizes[features, bins]
    effects = np.array(
        [*map(clusters.bin_design_effects, design.codes[:, clusters.rows], design.sizes)]
    )
    log_p = _log_p(
        scores=np.tile([0.0, 1.0], (len(bins), 1)),
        sizes=np.column_stack([table.rows - inside, inside]),
        incoming=np.column_stack([table.incoming_rows - incoming, incoming]),
        effects=effects[features, bins],
    )
    return ColumnTests(features, log_p)


def _shape(design: Design, features: Places) -> ColumnTests:
    """Pearson's chi-square, on cells merged until each expects enough rows on both sides."""
    share = design.table.incoming_rows / design.table.rows
    clusters = design.clusters
    least = 8 / min(share, 1 - share)
    tested, log_p = [], []
    for feature in features:
        sizes = design.sizes[feature]
        cells = np.arange(BINS)
        if design.is_ordered[feature]:
            quantiles = (design.ranks[feature, :NULL] + 0.5) * _SHAPE_CELLS
            cells[:NULL] = np.minimum(quantiles, _SHAPE_CELLS - 1)
        # All cells that are too small become one.
        cells[np.bincount(cells, sizes)[cells] < least] = NULL - 1
        totals = np.bincount(cells, sizes, BINS)
        is_large = totals >= least
        freedom = is_large.sum() - (not totals[~is_large].any())
        if freedom < 1:
            continue
        gaps = np.bincount(cells, design.incoming_sizes[feature], BINS) - share * totals
        statistic = np.sum(gaps[is_large] ** 2 / totals[is_large]) / (share * (1 - share))
        # Cells that rise and fall together fatten the tail; the worst effect bounds that.
        effects = clusters.bin_design_effects(cells[design.codes[feature, clusters.rows]], totals)
        statistic /= max(effects[is_large].max(), design.design_effects[feature])
        tested.append(feature)
        log_p.append(_log_chi_square_tail(statistic, freedom))
    return ColumnTests(np.array(tested, dtype=np.intp), np.array(log_p))


def _log_chi_square_tail(statistic: float, freedom: int) -> float:
    """Chernoff's bound takes over where the tail is too small for a float."""
    tail = chdtrc(freedom, statistic)
    if tail > 1e-300:
        return np.log(tail)
    return (freedom - statistic + freedom * np.log(statistic / freedom)) / 2


def _log_p(scores: Floats, sizes: Floats, incoming: Floats, effects: Floats) -> Floats:
    """Two-sided. Near the centre by the normal curve, in the tails by a saddlepoint.

    The normal curve alone is far too small for rare values when one side is much the larger.
    """
    if len(scores) == 0:
        return np.zeros(0)
    rows = sizes[0].sum()
    share = incoming[0].sum() / rows
    centred = scores - (scores * sizes).sum(axis=1, keepdims=True) / rows
    total = (centred * incoming).sum(axis=1)
    # A continuity correction of half the widest step that one row can make.
    occupied = np.sort(np.where(sizes > 0, centred, np.nan), axis=1)
    gaps = np.nan_to_num(np.diff(occupied, axis=1)).max(axis=1)
    reach = np.maximum(np.abs(total) / effects - gaps / 2, 0)
    centred = centred * np.sign(total)[:, None]
    sizes = sizes / effects[:, None]
    variance = share * (1 - share) * (centred**2 * sizes).sum(axis=1)
    z = reach / np.sqrt(np.maximum(variance, 1e-300))
    far = z > 1.5
    z[far] = _saddlepoint_z(centred[far], sizes[far], share, reach[far], variance[far])
    return np.minimum(np.log(2) + log_ndtr(-z), 0)


def _saddlepoint_z(
    scores: Floats, sizes: Floats, share: float, total: Floats, variance: Floats
) -> Floats:
    """Barndorff-Nielsen's r* for a sum of centred scores, each row taken with chance `share`."""
    log_odds = np.log(share / (1 - share))
    widest = np.abs(np.where(sizes > 0, scores, 0)).max(axis=1)
    tilt, curvature = np.zeros(len(total)), variance
    step = total / variance
    for _ in range(30):
        limit = np.maximum(2 / widest, np.abs(tilt) / 2)
        tilt = tilt + np.clip(step, -limit, limit)
        chance = expit(log_odds + tilt[:, None] * scores)
        curvature = (scores**2 * sizes * chance * (1 - chance)).sum(axis=1) + 1e-12 * variance
        step = (total - (scores * sizes * chance).sum(axis=1)) / curvature
        if np.all(step**2 * curvature < 1e-4):
            break
    growth = np.logaddexp(np.log1p(-share), np.log(share) + tilt[:, None] * scores)
    root = np.sqrt(np.maximum(2 * (tilt * total - (growth * sizes).sum(axis=1)), 1e-6))
    wald = np.maximum(tilt * np.sqrt(curvature), root / 10)
    return np.maximum(root + np.log(wald / root) / root, 0)
