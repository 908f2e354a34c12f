"""Sum per-row values into every feature's bins at once, as a sparse matrix product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from shiftguard._core.arrays import Floats, Places
from shiftguard._table.kinds.column import BINS, Codes

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class RowBlocks:
    """Some of the table's rows, ready for histograms. They join without being rebuilt."""

    positions: Places
    blocks: tuple[csc_array, ...]

    @classmethod
    def of(cls, codes: Codes, positions: Places) -> RowBlocks:
        features, blocks = len(codes), []
        step = max(1, min(_BLOCK_CELLS // features, len(positions)))
        ones = np.ones(step * features, dtype=np.float32)
        offsets = np.arange(features, dtype=np.int32) * BINS
        for start in range(0, len(positions), step):
            rows = positions[start : start + step]
            bins = np.add(codes.take(rows, axis=1).T, offsets, order="C").ravel()
            bounds = np.arange(len(rows) + 1, dtype=np.int32) * features
            blocks.append(
                csc_array((ones[: len(bins)], bins, bounds), (features * BINS, len(rows)))
            )
        return cls(positions, tuple(blocks))

    @classmethod
    def joined(cls, parts: list[RowBlocks]) -> RowBlocks:
        positions = np.concatenate([part.positions for part in parts])
        return cls(positions, tuple(block for part in parts for block in part.blocks))

    def histograms(self, values: list[NDArray[np.float32]]) -> Floats:
        """Values by features by bins."""
        stacked = np.stack(values, axis=1)
        total = np.zeros((self.blocks[0].shape[0], len(values)))
        start = 0
        for block in self.blocks:
            total += block @ stacked[start : start + block.shape[1]]
            start += block.shape[1]
        return np.ascontiguousarray(total.T).reshape(len(values), -1, BINS)
