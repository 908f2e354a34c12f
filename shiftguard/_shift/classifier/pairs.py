"""Features that say how unusual a row's pair of values is, for columns that go together.

A broken join or a swapped field leaves each column's distribution alone and shows only here.
Pairs are chosen and scored on both batches pooled, so tests on them stay valid.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Mask
from shiftguard._table.kinds.column import BINS, NULL, Codes

LEVELS = 32
#: The share of broken rows that the score is best at finding.
_BROKEN = 0.15
#: Counts are smoothed over neighbouring bins, by a kernel this wide in ranks.
_BANDWIDTH = 0.06
#: Partners are chosen on about this many rows.
_SAMPLE = 2048
#: A mean square contingency. Between two flags, it is a correlation of 0.2.
_LEAST_DEPENDENCE = 0.04


@dataclass(frozen=True, eq=False)
class Pair:
    first: int
    second: int
    #: The level of surprise, from 0 to LEVELS - 1, for each pair of bins.
    levels: Codes

    def codes(self, codes: Codes) -> Codes:
        return self.levels.take(_cells(codes[self.first], codes[self.second]))


def find_pairs(codes: Codes, ranks: Floats, is_ordered: Mask, names: list[str]) -> list[Pair]:
    """Each column with the one that tells most about it, where they are clearly dependent."""
    sample = codes[:, :: -(-codes.shape[1] // _SAMPLE)]
    chosen = {
        (min(column, partner), max(column, partner))
        for column, partner in _partners(sample, ranks)
        if names[column] != names[partner]
    }
    kernels = {j: _kernel(ranks[j], is_ordered[j]) for pair in chosen for j in pair}
    return [
        Pair(a, b, _surprise(codes[a], codes[b], kernels[a], kernels[b])) for a, b in sorted(chosen)
    ]


def _cells(first: Codes, second: Codes) -> NDArray[np.uint16]:
    return first.astype(np.uint16) * np.uint16(BINS) + second


def _partners(codes: Codes, ranks: Floats) -> list[tuple[int, int]]:
    """By the mean square contingency of coarse cells, all pairs in one matrix product."""
    columns, rows = codes.shape
    cells = int(np.clip(min(600 / columns, np.sqrt(rows / 5)), 2, 12))
    coarse = np.minimum(ranks * cells, cells - 1).astype(np.uint8)
    coarse[:, NULL] = cells - 1
    cell_of_row = np.take_along_axis(coarse, codes, axis=1)
    # Two cells are one contrast, which halves the work where there are many columns.
    kept = np.arange(1 if cells == 2 else cells, dtype=np.uint8)
    onehot = (cell_of_row[:, None, :] == kept[:, None]).astype(np.float32).reshape(-1, rows)
    # Whole counts, which float32 holds exactly on every processor.
    together = (onehot @ onehot.T).astype(np.float64) / rows
    shares = together.diagonal()
    variance = np.maximum(shares * (1 - shares) if cells == 2 else shares, 1e-9)
    joint = np.square(together - np.outer(shares, shares)) / np.outer(variance, variance)
    strength = joint.reshape(columns, len(kept), columns, len(kept)).sum(axis=(1, 3))
    freedom = np.maximum((shares > 0).reshape(columns, -1).sum(axis=1) - 1, 1)
    chance = np.outer(freedom, freedom)
    strength -= (chance + 4 * np.sqrt(2 * chance) + 4 * np.log(columns)) / rows
    np.fill_diagonal(strength, 0)
    best = strength.astype(np.float32).argmax(axis=1)
    return [(j, int(best[j])) for j in range(columns) if strength[j, best[j]] > _LEAST_DEPENDENCE]


def _kernel(ranks: Floats, is_ordered: bool) -> Floats:
    if not is_ordered:
        return np.eye(BINS)
    position = np.append(ranks[:NULL], 2) / _BANDWIDTH
    return np.exp(-0.5 * np.minimum(np.square(position[:, None] - position), 40))


def _surprise(first: Codes, second: Codes, smooth_first: Floats, smooth: Floats) -> Codes:
    """The log likelihood ratio that a few rows hold the two columns independently."""
    joint = np.bincount(_cells(first, second), minlength=BINS**2).reshape(BINS, BINS)
    counts = joint.astype(np.float64)
    others = np.maximum(smooth_first @ counts @ smooth - 1, 0)
    independent = np.outer(smooth_first @ counts.sum(1), smooth @ counts.sum(0)) / len(first)
    score = np.log1p(_BROKEN * ((independent + 0.5) / (others + 0.5) - 1))
    low, high = score[joint > 0].min(), score[joint > 0].max()
    levels = np.rint((score - low) / max(high - low, 1e-6) * (LEVELS - 1))
    return np.clip(levels, 0, LEVELS - 1).astype(np.uint8).ravel()
