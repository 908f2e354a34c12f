"""Turn a column's cells into float32 features, the same way for learning and for streaming.

Numbers are compared at float32 precision, so that float32 and float64 storage agree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from shiftguard._table.cells import Cells, look_up, read_as_text, read_cells

Values = NDArray[np.float32]

#: The value of a label that neither sample held.
UNSEEN = -1
_COMPONENTS = 32
_CLUSTERS = 48
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NumberReader:
    is_boolean: bool = False
    #: Set where one side was saved with fewer decimals, so that both are rounded alike.
    decimals: int | None = None

    @classmethod
    def of(cls, sides: tuple[Cells, Cells]) -> NumberReader:
        if all(side.kind != "number" for side in sides):
            return cls(is_boolean=True)
        return cls(decimals=_lost_decimals(sides[0].values, sides[1].values))

    def read(self, series: pd.Series) -> list[Values]:
        cells = read_cells(series)
        if cells.kind not in ("number", "boolean"):
            cells = read_cells(pd.to_numeric(series, errors="coerce"))
        return self.convert(cells)

    def convert(self, cells: Cells) -> list[Values]:
        with np.errstate(over="ignore"):
            rounded = cells.values if self.decimals is None else cells.values.round(self.decimals)
            values = rounded.astype(np.float32)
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
    """An embedding as its leading principal components, its distance from their span, and its
    nearest cluster. A new topic or class is often extreme in no component, but fills a cluster.
    """

    centre: NDArray[np.float64]
    axes: NDArray[np.float64]
    clusters: NDArray[np.float64]

    @classmethod
    def of(cls, sides: tuple[Cells, Cells]) -> VectorReader:
        from sklearn.utils.extmath import randomized_svd

        vectors = np.concatenate([s.values[~s.nulls] for s in sides if s.kind == "vector"])
        # In an order of their own, so that the order of the rows steers nothing below.
        mixture = np.sqrt(np.arange(vectors.shape[1], dtype=np.float32) + 2)
        vectors = vectors[np.argsort(np.einsum("ij,j->i", vectors, mixture))]
        centre = vectors.mean(axis=0, dtype=np.float64)
        vectors -= centre
        count = min(_COMPONENTS, *vectors.shape)
        _, spread, axes = randomized_svd(vectors, count, n_iter=3, transpose=False, random_state=0)
        axes = axes[spread >= 1e-4 * spread[0]]
        return cls(centre, axes.astype(np.float64), _cluster_centres(vectors @ axes.T))

    def read(self, series: pd.Series) -> list[Values]:
        return self.convert(read_cells(series))

    def convert(self, cells: Cells) -> list[Values]:
        features = np.full((len(self.axes) + 2, len(cells.values)), np.nan, dtype=np.float32)
        if cells.values.shape[1:] == self.centre.shape:
            for start in range(0, len(cells.values), 4096):
                rows = slice(start, start + 4096)
                centred = cells.values[rows] - self.centre
                along = self.axes @ centred.T
                length = np.linalg.norm(centred, axis=1)
                off = np.linalg.norm(centred - along.T @ self.axes, axis=1)
                features[:-2, rows] = along
                features[-2, rows] = np.where(off < 1e-3 * length, 0, off)
                nearness = self.clusters @ along - (self.clusters**2).sum(1, keepdims=True) / 2
                features[-1, rows] = np.where(np.isnan(length), np.nan, nearness.argmax(axis=0))
        return list(features)


def _lost_decimals(reference: NDArray[np.float64], incoming: NDArray[np.float64]) -> int | None:
    """The decimals that just one side was rounded to, if that is under 1% of the spread."""
    sides = [side[np.isfinite(side)] for side in (reference, incoming)]
    if not all(len(side) for side in sides):
        return None
    largest = max(float(np.abs(side).max()) for side in sides)
    if not 1e-9 < largest < 1e9 or (spread := min(side.std() for side in sides)) == 0:
        return None
    for decimals in range(max(0, math.ceil(-math.log10(spread / 100))), 15):
        if largest * 10**decimals > 2e6:  # float32 blurs it anyway
            break
        rounded = [
            _is_rounded(side[:50], decimals) and _is_rounded(side, decimals) for side in sides
        ]
        if any(rounded):
            return None if all(rounded) else decimals
    return None


def _is_rounded(values: NDArray[np.float64], decimals: int) -> bool:
    return bool((np.abs(values - values.round(decimals)) <= 1e-7 * np.abs(values)).all())


def _cluster_centres(points: Values) -> NDArray[np.float64]:
    from sklearn.cluster import KMeans

    # Copies of a row would leave clusters empty.
    _, first = np.unique(points[:, 0], return_index=True)
    sample = points[first[:: len(first) // 10_000 + 1]].astype(np.float64)
    count = int(np.clip(len(sample) // 50, 1, _CLUSTERS))
    with threadpool_limits(1, user_api="openmp"):
        return KMeans(count, n_init=1, random_state=0).fit(sample).cluster_centers_


Reader = NumberReader | CategoryReader | PresenceReader | VectorReader
