"""Importance weights, and the diagnostics that say whether to trust them.

Assumes that P(y given x) holds, and that the reference has rows wherever the batch does.
"""

from __future__ import annotations

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.results.weights import Weights
from shiftguard._shift.auc import auc
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.classifier.histograms import RowBlocks
from shiftguard._shift.classifier.resampling import in_effective_rows
from shiftguard._shift.classifier.term_model import fit_terms
from shiftguard._shift.counting import effective_rows

#: The Pareto index ignores scale, so it can be high where no weight is large enough to matter.
_HARMLESS_WEIGHT = 10


def ratio_from_log(log_ratio: Floats) -> Floats:
    return np.exp(np.clip(log_ratio, -30, 30))


def clip_level(ratios: Floats, own: Floats | None = None) -> float:
    """The square root of the row count times the mean (Ionides 2008), which bounds the variance.

    `own` holds the weights that the rows already carry.
    """
    return float(np.sqrt(len(ratios)) * np.average(ratios, weights=own))


def clipped_weights(ratios: Floats, own: Floats | None = None) -> Floats:
    clipped = np.minimum(ratios, clip_level(ratios, own))
    return clipped / np.average(clipped, weights=own)


def rows_kept(weights: Floats, own: Floats) -> float:
    """The effective rows with the weights, as a share of those without.

    Weights that even out those which the rows carry lose none.
    """
    return min(effective_rows(own * weights) / effective_rows(own), 1.0)


def tail_cautions(weights: Weights, on_sample: Floats) -> list[str]:
    """The limit on the Pareto index is that of Vehtari et al. (2024)."""
    limit = min(1 - 1 / np.log10(len(on_sample)), 0.7)
    if (weights.tail_index or 0) <= limit or on_sample.max() <= _HARMLESS_WEIGHT:
        return []
    return [
        f"A few reference rows carry much of the weight (Pareto index {weights.tail_index:.2f}, "
        f"reliable up to {limit:.2f}), so weighted figures are less certain than they look."
    ]


def tail_index(ratios: Floats) -> float | None:
    """The Pareto shape of the largest ratios, fitted as by Zhang and Stephens (2009)."""
    size = int(min(len(ratios) / 5, 3 * np.sqrt(len(ratios))))
    largest = np.sort(ratios)[-size - 1 :]
    excess = largest[1:] - largest[0]
    if size < 5 or len(np.unique(excess)) < size / 4 or excess[size // 4] <= 1e-9 * largest[0]:
        return None
    points = 30 + int(np.sqrt(size))
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[-1] + offsets / (3 * excess[size // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    log_likelihood = size * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(log_likelihood - log_likelihood.max()))
    return float(np.log1p(-rate * excess).mean())


def residual_auc(domain: Domain, on_reference: Floats) -> float:
    """The AUC with these weights on the reference, in input order.

    It is the greater of the classifier's own and a fresh one's, which can find what it missed.
    """
    design, table = domain.design, domain.design.table
    weights = table.in_input_order(domain.weights)
    weights[: table.reference_rows] = on_reference
    # Scaled to the rows that they are worth, so that the classifier weighs evidence correctly.
    per_row = in_effective_rows(weights[table.positions], table.is_incoming)
    # Weights that overshoot turn the scores' order around, which tells the sides apart as well.
    own = 0.5 + abs(auc(domain.scores, table.is_incoming, per_row) - 0.5)
    half = (len(domain.folds) + 1) // 2
    rows = slice(domain.folds[half].start, table.rows)
    is_incoming, held_out = table.is_incoming[rows], per_row[rows]
    if not (held_out[is_incoming].any() and held_out[~is_incoming].any()):
        return own
    model = fit_terms(design, RowBlocks.joined(domain.parts[:half]), per_row)
    return max(own, auc(domain.score(model, rows), is_incoming, held_out))
