"""Hold a numeric column's batch against its reference, with a factor or an offset undone.

The limits were set on the `explanations` benchmark.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shiftguard._shift.explaining.followers import others_follow
from shiftguard._shift.explaining.spread import Spread
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.nearness import most_new_by_chance

Floats = NDArray[np.float64]

#: Gaps between distribution functions. A conversion fits if it leaves no more than sampling noise
#: (Kolmogorov's 99.9% point) and this allowance.
_NOISE = 1.95
_ALLOWANCE = 0.02
#: Sides this far apart are more than weights could bridge: 1.7 standard deviations, if normal.
FAR_APART = 0.6
#: A conversion is exact if it lands this much of the batch on the reference's values, as a share
#: of what an unchanged batch would.
_EXACT = 0.85
#: A value lands on another if it is within this share of the least gap between values.
_LANDED = 0.01
_LANDED_IF_ROUNDED = 0.15
#: A batch stays on the grid if the reference holds the values of this share of its rows.
_ON_THE_GRID = 0.95
#: Fewer distinct values than the first share a step, or fit a factor and an offset, by chance.
#: As many as the second do not all land on the reference's by chance.
FEW_VALUES = 5
_MANY_VALUES = 10
#: A factor that is estimated from quantiles is taken to be good to this share.
_ROUGHLY = 0.1


class NumberSides:
    """One column's values on both sides, with the signs that tell a fault from a population."""

    def __init__(
        self,
        table: BinnedTable,
        feature: int,
        values: Floats,
        reference: NDArray[np.int32],
        incoming: NDArray[np.int32],
    ) -> None:
        self._table, self._feature = table, feature
        # Where only one side had few decimals, the other has been rounded to match.
        decimals = getattr(table.columns[feature].kind, "decimals", None)
        self._rounded_to = 0.0 if decimals is None else 10.0**-decimals
        self.reference, self.incoming = Spread(values, reference), Spread(values, incoming)
        n, m = self.reference.rows, self.incoming.rows
        self.tolerance = _NOISE * np.sqrt(1 / n + 1 / m) + _ALLOWANCE
        self.gap = float(np.abs(reference.cumsum() / n - incoming.cumsum() / m).max())
        self.has_new_values = incoming[reference == 0].sum() > most_new_by_chance(
            reference, incoming
        )
        self.differ = bool(self.gap > self.tolerance or self.has_new_values)

    @cached_property
    def left_the_grid(self) -> bool:
        """As when whole numbers gain decimals."""
        # A few odd rows bring that rounding about too, so the batch must bear it out.
        if self._rounded_to and self.incoming.step < 2 * self._rounded_to:
            return self.has_new_values or not self.stays_on_the_values
        step = self.reference.step
        return step > 0 and self.incoming.share_on_multiples_of(step) < 0.5

    def has_another_grid(self, factor: float) -> bool:
        """It left the grid, or its step grew by the factor, as from minutes to seconds."""
        before, after = self.reference.step, self.incoming.step
        is_coarser = 0 < before < after and abs(np.log(after / before / factor)) < 2 * _ROUGHLY
        return self.left_the_grid or (is_coarser and self.is_varied)

    def are_followed(self, *, by_size: bool) -> bool | None:
        return others_follow(self._table, self._feature, by_size=by_size)

    def undone(self, factors: Floats | float, offsets: Floats | float = 0.0) -> Floats:
        """The batch's quantiles in the reference's units, a row for each conversion."""
        return (self.incoming.quantiles - np.reshape(offsets, (-1, 1))) / np.reshape(
            factors, (-1, 1)
        )

    def gaps_left(self, factors: Floats | float, offsets: Floats | float = 0.0) -> Floats:
        """Values may have been rounded after the conversion, so each may be half a step off."""
        slack = self.incoming.step / 2 / np.reshape(factors, (-1, 1))
        return self.reference.gap_to(self.undone(factors, offsets), slack)

    def best_exact(self, factors: Floats, offsets: Floats) -> tuple[float, float] | None:
        """Of those that put the batch's new values back on the reference's, the closest fit."""
        reference = self.reference
        needed = _EXACT * (1 - reference.unique_share)
        if not self.has_new_values or needed < 0.5 or self.share_landed(1.0)[0] >= needed:
            return None
        gaps = reference.gap_to(self.undone(factors, offsets), slack=0.0)
        gaps[self.share_landed(factors, offsets) < needed] = np.inf
        # A few values can land by chance, but many cannot, so then the batch may have drifted far.
        best = gaps.argmin()
        are_many = len(np.unique(self.incoming.quantiles)) >= _MANY_VALUES
        is_sure = are_many and self.has_another_grid(factors[best])
        if gaps[best] > max(self.tolerance, FAR_APART * is_sure):
            return None
        return float(factors[best]), float(offsets[best])

    def sharpened(self, factor: float) -> float | None:
        """A factor near this one that matches the rounded values, where 1% more would not."""
        factors = self.likely_factors
        factors = np.append(factor, factors[np.abs(factors / factor - 1) < _ROUGHLY])

        def held(factors: Floats) -> Floats:
            slack = self.incoming.step / factors[:, None]
            return self.reference.share_held(self.undone(factors), slack)

        best = factors[held(factors).argmax()]
        at_best, beside = held(best * np.array([1, 1.01]))
        return (
            float(best) if at_best >= _EXACT * (1 - self.reference.unique_share) > beside else None
        )

    @cached_property
    def likely_factors(self) -> Floats:
        """Ratios of values that may be one and the same. Neither side may hold a zero."""
        reference, incoming = self.reference, self.incoming
        of_commonest = (incoming.commonest[:, None] / reference.commonest).ravel()
        of_quantiles = (incoming.quantiles / reference.quantiles)[::4]
        factors = np.unique([incoming.spacing / reference.spacing, *of_commonest, *of_quantiles])
        return factors[factors > 0]

    @property
    def stays_on_the_values(self) -> bool:
        return bool(self.share_landed(1.0)[0] >= _ON_THE_GRID)

    @property
    def is_varied(self) -> bool:
        return len(self.incoming.values) >= FEW_VALUES

    def share_landed(self, factors: Floats | float, offsets: Floats | float = 0.0) -> Floats:
        """Of the batch, on values that the reference holds, once each conversion is undone."""
        by_row = np.reshape(factors, (-1, 1))
        gap = np.minimum(self.incoming.least_gap / by_row, self.reference.least_gap)
        slack = np.clip(self._rounded_to / by_row, _LANDED * gap, _LANDED_IF_ROUNDED * gap)
        return self.reference.share_held(self.undone(factors, offsets), slack)

    def move(self, factor: float, offset: float) -> float:
        """How far a conversion takes the typical value, in the reference's standard deviations."""
        moved = float(np.abs((factor - 1) * self.reference.quantiles + offset).mean())
        return moved / self.reference.deviation if self.reference.deviation else 0.0
