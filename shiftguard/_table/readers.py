"""Turn a column's cells into float32 features, the same way for learning and for streaming.

Numbers are compared at float32 precision, so that float32 and float64 storage agree.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftguard._table.cells import Cells, look_up, read_as_text, read_cells

Values = NDArray[np.float32]

#: The value of a label that neither sample held.
UNSEEN = -1
_COMPONENTS = 32
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NumberReader:
    is_boolean: bool = False

    def read(self, series: pd.Series) -> list[Values]:
        cells = read_cells(series)
        if cells.kind not in ("number", "boolean"):
            cells = read_cells(pd.to_numeric(series, errors="coerce"))
        return self.convert(cells)

    def convert(self, cells: Cells) -> list[Values]:
        with np.errstate(over="ignore"):
            values = cells.values.astype(np.float32)
        if (infinite := np.isinf(values)).any():
            overflowed = infinite & np.isfinite(cells.values)
            values[overflowed] = np.copysign(_LARGEST, values[overflowed])
        values += 0  # -0.0 becomes 0.0, so that equal numbers hash alike
        return [values]


@dataclass(frozen=True, eq=False)
class CategoryReader:
    labels: pd.Index
    #: The labels are numbers, so that a rule leaves them unquoted.
    is_numeric: bool = False

    @classmethod
    def of(cls, sides: tuple[Cells, Cells], *, is_numeric: bool = False) -> CategoryReader:
        labels = {label for side in sides if side.labels is not None for label in side.labels}
        return cls(pd.Index(sorted(labels), dtype=object), is_numeric)

    def read(self, series: pd.Series) -> list[Values]:
        return self.convert(read_as_text(series))

    def convert(self, cells: Cells) -> list[Values]:
        if cells.labels is None:
            return [cells.values.astype(np.float32)]
        known = self.labels.get_indexer(pd.Index(cells.labels, dtype=object))
        return [look_up(known, cells.values).astype(np.float32)]


@dataclass(frozen=True)
class PresenceReader:
    """For a column that is left out, whose nulls still count."""

    def read(self, series: pd.Series) -> list[Values]:
        return [np.where(series.isna(), np.nan, 0).astype(np.float32)]

    def convert(self, cells: Cells) -> list[Values]:
        return [np.where(cells.nulls, np.nan, 0).astype(np.float32)]


@dataclass(frozen=True, eq=False)
class VectorReader:
    """An embedding as its leading principal components, and its distance from their span."""

    centre: NDArray[np.float64]
    axes: NDArray[np.float64]

    @classmethod
    def of(cls, sides: tuple[Cells, Cells]) -> VectorReader:
        from sklearn.utils.extmath import randomized_svd

        vectors = np.concatenate([s.values[~s.nulls] for s in sides if s.kind == "vector"])
        centre = vectors.mean(axis=0, dtype=np.float64)
        vectors -= centre
        count = min(_COMPONENTS, *vectors.shape)
        _, spread, axes = randomized_svd(vectors, count, n_iter=3, transpose=False, random_state=0)
        return cls(centre, axes[spread >= 1e-4 * spread[0]].astype(np.float64))

    def read(self, series: pd.Series) -> list[Values]:
        return self.convert(read_cells(series))

    def convert(self, cells: Cells) -> list[Values]:
        features = np.full((len(self.axes) + 1, len(cells.values)), np.nan, dtype=np.float32)
        if cells.values.shape[1:] == self.centre.shape:
            for start in range(0, len(cells.values), 4096):
                rows = slice(start, start + 4096)
                centred = cells.values[rows] - self.centre
                along = self.axes @ centred.T
                length = np.linalg.norm(centred, axis=1)
                off = np.linalg.norm(centred - along.T @ self.axes, axis=1)
                features[:-1, rows] = along
                features[-1, rows] = np.where(off < 1e-3 * length, 0, off)
        return list(features)


Reader = NumberReader | CategoryReader | PresenceReader | VectorReader
