"""Labelled reference rows beside incoming rows: their weighted means, and those means' errors.

Assumes that clusters are independent of each other. Rows of one cluster need not be.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._labels.inference import (
    normalised,
    p_value_of_largest,
    standardised,
    sum_by,
    variance,
)
from shiftguard._shift.counting import effective_rows


@dataclass(frozen=True, eq=False)
class Sample:
    """Every class has a reference row."""

    #: Class numbers or NULL. Classes that the reference lacks are numbered after its own.
    codes: Places
    classes: int
    is_incoming: Mask
    #: Rows of one group, or copies of one row, share a cluster.
    cluster_ids: Places
    #: The weights that the rows carry, which are positive and about 1.
    weights: Floats

    @cached_property
    def is_reference(self) -> Mask:
        return ~self.is_incoming

    @cached_property
    def is_class(self) -> Mask:
        """Rows by the reference's classes."""
        return self.codes[:, None] == np.arange(self.classes)

    def parts(self, counts: Array) -> Floats:
        """Each row's part in a weighted mean. `counts` picks rows, or counts each so many times."""
        return normalised(self.weights * counts)

    def mean(self, values: Array, rows: Mask | Places) -> Any:
        """The weighted mean over these rows, of values that are given for all rows."""
        return normalised(self.weights[rows]) @ values[rows]

    def clusters_in(self, rows: Mask) -> float:
        """Kish's count, which is lower when a few clusters hold most of the rows."""
        return effective_rows(np.bincount(self.cluster_ids[rows]))

    def freedom_of(self, *sides: Mask) -> float:
        """The degrees of freedom of the side with fewer clusters, which is the cautious choice."""
        return max(min(map(self.clusters_in, sides)) - 1, 1.0)

    @cached_property
    def freedom(self) -> float:
        return self.freedom_of(self.is_reference, self.is_incoming)

    def p_value_of_gap(self, values: Array, first: Array, second: Array) -> float:
        """Test that each column has one mean on two sides, which are given as for `parts`."""
        both = self.parts(first + second)
        contrast = self.parts(second) - self.parts(first)
        centred = values - both @ values
        influence = contrast[:, None] * centred
        # A rare class may show on one side only, so the spread pooled over both sets a floor.
        pooled = both @ centred**2 * (contrast @ contrast)
        spread = np.maximum(variance(influence, self.cluster_ids), pooled)
        z_scores = standardised(influence.sum(axis=0), spread)
        if len(z_scores) == 2 and np.isclose(z_scores[0], -z_scores[1]):
            z_scores = z_scores[:1]  # Two classes make one test.
        return p_value_of_largest(z_scores, self.freedom_of(first > 0, second > 0))

    @cached_property
    def _groups(self) -> Places:
        """The reference's classes, then the incoming rows as one more."""
        return np.where(self.is_incoming, self.classes, self.codes)

    @cached_property
    def _parts_in_group(self) -> Floats:
        return self.weights / np.bincount(self._groups, self.weights)[self._groups]

    @cached_property
    def sizes(self) -> Floats:
        """How many rows of equal weight each class, and last the incoming batch, is worth."""
        return 1 / np.bincount(self._groups, self._parts_in_group**2)

    @cached_property
    def reference_shares(self) -> Floats:
        return normalised(np.bincount(self._groups, self.weights)[:-1])

    def means(self, values: Array) -> Floats:
        """By column, each class's mean on the reference, and last the incoming mean."""
        return sum_by(self._groups, values, weights=self._parts_in_group)

    def class_means(self, values: Array) -> Floats:
        return self.means(values)[:-1]

    def influence(self, values: Floats, shares: Floats) -> Floats:
        """Each row's part in the error of: incoming mean less the mixture of class means."""
        unbiased = np.sqrt(self.sizes / np.maximum(self.sizes - 1, 1))
        by_group = np.append(-shares, 1.0) * unbiased
        centred = values - self.means(values).take(self._groups, axis=0)
        return centred * (by_group[self._groups] * self._parts_in_group)[:, None]
