"""One side's values of a numeric column: their quantiles, and the grid that they lie on."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

#: The quantiles at these levels stand in for the rows.
LEVELS = (np.arange(99) + 0.5) / 99
#: A value's relative error after float32 and a conversion.
_ROUNDING = 2.5e-7
#: Values match a distribution if they are off by no more than this share of themselves, or of its
#: standard deviation if that is less. A factor is only ever estimated.
_SLACK = 0.02
#: A grid is sought in these units, on about this many distinct values. A few rows may lie off it.
_UNITS = 10.0 ** -np.arange(10)
_SAMPLED_VALUES = 500
_NEARLY_ALL = 0.9


class Spread:
    """`values` are sorted, and occur `counts` times. At least one that is not zero must occur."""

    def __init__(self, values: Floats, counts: NDArray[np.int32]) -> None:
        self._all, self._all_counts = values, counts
        self.rows = int(counts.sum())

    @cached_property
    def values(self) -> Floats:
        return self._all[self._all_counts > 0]

    @cached_property
    def counts(self) -> NDArray[np.int32]:
        return self._all_counts[self._all_counts > 0]

    @cached_property
    def shares_below(self) -> Floats:
        """Before each value, and after the last."""
        return np.append(0, self.counts.cumsum()) / self.rows

    @cached_property
    def quantiles(self) -> Floats:
        return self.values[np.searchsorted(self.shares_below, LEVELS) - 1]

    @cached_property
    def deviation(self) -> float:
        """The standard deviation without outliers; the range, if only they vary."""
        width = np.ptp(self.quantiles)  # Dividing by it first keeps the squares finite.
        return float((self.quantiles / width).std() * width if width else np.ptp(self.values))

    @property
    def unique_share(self) -> float:
        return np.count_nonzero(self.counts == 1) / self.rows

    @property
    def commonest(self) -> Floats:
        return self.values[np.argsort(-self.counts, kind="stable")[:3]]

    @cached_property
    def least_gap(self) -> float:
        return float(np.diff(self.values).min() if len(self.values) > 1 else abs(self.values[0]))

    @property
    def spacing(self) -> float:
        """The least gap to more digits, supposing that all values are multiples of it."""
        spacing = self.least_gap
        for length in (np.ptp(self.quantiles), np.abs(self.quantiles).max()):
            if count := np.rint(length / spacing):
                spacing = float(length / count)
        return spacing

    @cached_property
    def step(self) -> float:
        """The greatest decimal, such as 0.1 or 60, that nearly all rows are multiples of; or 0."""
        values = np.abs(self._sample[0])
        # A step must stand well clear of the rounding, or any number would be a multiple of it.
        finest = max(8 * _ROUNDING * np.median(values), 1e-15 * values.max())
        for unit in _UNITS[finest <= _UNITS]:
            if self.share_on_multiples_of(unit) >= _NEARLY_ALL:
                multiples = np.rint(values[_is_multiple(values, unit)] / unit).astype(np.int64)
                return float(np.gcd.reduce(multiples) * unit)
        return 0.0

    def share_on_multiples_of(self, step: float) -> float:
        """Of the rows that are not zero."""
        values, counts = self._sample
        return float(counts @ _is_multiple(values, step) / counts.sum())

    @cached_property
    def _sample(self) -> tuple[Floats, NDArray[np.int32]]:
        kept = np.flatnonzero(self.values)
        kept = kept[:: len(kept) // _SAMPLED_VALUES + 1]
        return self.values[kept], self.counts[kept]

    def share_held(self, rows: Floats, slack: Floats) -> Floats:
        """The share of each row's numbers that are among these values."""
        slack = slack + 2 * _ROUNDING * np.abs(rows)
        return (self._share_below(rows + slack) > self._share_below(rows - slack)).mean(axis=1)

    def gap_to(self, quantiles: Floats, slack: Floats | float) -> Floats:
        """The largest gap to the distribution function of each row of quantiles."""
        slack = slack + _SLACK * np.minimum(np.abs(quantiles), self.deviation or np.inf)
        short = LEVELS - self._share_below(quantiles + slack, side="right")
        over = self._share_below(quantiles - slack) - LEVELS
        return np.maximum(np.maximum(short, over).max(axis=1), 0)

    def _share_below(self, points: Floats, side: Literal["left", "right"] = "left") -> Floats:
        return self.shares_below[np.searchsorted(self.values, points, side)]


def _is_multiple(values: Floats, step: float) -> NDArray[np.bool_]:
    return np.abs(values - np.rint(values / step) * step) <= _ROUNDING * np.abs(values)
