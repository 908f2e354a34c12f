"""An embedding as its leading principal components, its distance from their span, and its cluster.

A new topic or class is often extreme in no component, but fills a cluster. All sums are in
float64, so that what one processor rounds otherwise than another is lost in the float32 features.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from shiftguard._core.arrays import Floats
from shiftguard._table.kinds.base import Kind, Part, Values
from shiftguard._table.kinds.number import Number
from shiftguard._table.values.cells import Cells

_COMPONENTS = 32
_CHECKED_COMPONENTS = 3
_CLUSTERS = 48
_ROWS_PER_CLUSTER = 50
#: Components and clusters are fitted on at most this many rows, or numbers (256 MB).
_FITTED_ROWS = 10_000
_FITTED_NUMBERS = 1 << 25
_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Vector(Kind):
    noun = "vectors"

    centre: Floats
    axes: Floats
    clusters: Floats

    @classmethod
    def fit(cls, sides: tuple[Cells, Cells]) -> Vector:
        from sklearn.cluster import KMeans
        from sklearn.utils.extmath import randomized_svd

        sample = _sample(np.concatenate([s.values[~s.nulls] for s in sides if s.holds == "vector"]))
        centre = sample.mean(axis=0)
        sample -= centre
        count = min(_COMPONENTS, *sample.shape)
        _, spread, axes = randomized_svd(sample, count, n_iter=3, transpose=False, random_state=0)
        axes = axes[spread >= 1e-4 * spread[0]]
        count = int(np.clip(len(sample) // _ROWS_PER_CLUSTER, 1, _CLUSTERS))
        with threadpool_limits(1, user_api="openmp"):
            clustering = KMeans(count, n_init=1, random_state=0).fit(sample @ axes.T)
        return cls(centre, axes, clustering.cluster_centers_)

    @property
    def width(self) -> int:
        return len(self.axes) + 2

    def parts(self) -> list[Part]:
        leading = range(min(len(self.axes), _CHECKED_COMPONENTS))
        return [
            *((place, f"its principal component {place + 1}", Number()) for place in leading),
            (len(self.axes), "its distance from the usual components", Number()),
        ]

    def convert(self, cells: Cells) -> list[Values]:
        features = np.full((self.width, len(cells.values)), np.nan, dtype=np.float32)
        if cells.values.shape[1:] == self.centre.shape:
            for start in range(0, len(cells.values), _BLOCK):
                rows = slice(start, start + _BLOCK)
                centred = cells.values[rows] - self.centre
                along = self.axes @ centred.T
                length = np.linalg.norm(centred, axis=1)
                off = np.linalg.norm(centred - along.T @ self.axes, axis=1)
                features[:-2, rows] = along
                features[-2, rows] = np.where(off < 1e-3 * length, 0, off)
                nearness = self.clusters @ along - (self.clusters**2).sum(1, keepdims=True) / 2
                features[-1, rows] = np.where(np.isnan(length), np.nan, nearness.argmax(axis=0))
        return list(features)


def _sample(vectors: Values) -> Floats:
    """Distinct vectors in the order of a hash, which neither row order nor rounding can steer."""
    multipliers = np.random.default_rng(0).integers(2**64, size=vectors.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", vectors.view(np.uint32), multipliers)
    _, first = np.unique(hashes, return_index=True)
    most = min(_FITTED_ROWS, _FITTED_NUMBERS // vectors.shape[1])
    return vectors[first[:most]].astype(np.float64)
