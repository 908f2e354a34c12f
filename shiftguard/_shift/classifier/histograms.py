"""Sum per-row values into every feature's bins at once, as a sparse matrix product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from shiftguard._table.kinds.column import BINS, Codes

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class RowBlocks:
    """A run of the table's rows, ready for histograms. Runs join without being rebuilt."""

    positions: NDArray[np.intp]
    blocks: tuple[csc_array, ...]

    @classmethod
    def of(cls, codes: Codes, runs: list[slice]) -> list[RowBlocks]:
        features = len(codes)
        step = max(1, min(_BLOCK_CELLS // features, codes.shape[1]))
        ones = np.ones(step * features, dtype=np.float32)
        offsets = np.arange(features, dtype=np.int32) * BINS

        def block(start: int, stop: int) -> csc_array:
            bins = np.add(codes[:, start:stop].T, offsets, order="C").ravel()
            bounds = np.arange(stop - start + 1, dtype=np.int32) * features
            return csc_array((ones[: len(bins)], bins, bounds), (features * BINS, stop - start))

        return [
            cls(
                np.arange(run.start, run.stop),
                tuple(
                    block(at, min(at + step, run.stop)) for at in range(run.start, run.stop, step)
                ),
            )
            for run in runs
        ]

    @classmethod
    def joined(cls, parts: list[RowBlocks]) -> RowBlocks:
        positions = np.concatenate([part.positions for part in parts])
        return cls(positions, tuple(block for part in parts for block in part.blocks))

    def histograms(self, values: list[NDArray[np.float32]]) -> NDArray[np.float64]:
        """Values by features by bins."""
        stacked = np.stack(values, axis=1)
        total = np.zeros((self.blocks[0].shape[0], len(values)))
        start = 0
        for block in self.blocks:
            total += block @ stacked[start : start + block.shape[1]]
            start += block.shape[1]
        return np.ascontiguousarray(total.T).reshape(len(values), -1, BINS)
