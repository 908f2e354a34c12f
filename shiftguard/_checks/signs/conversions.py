"""Find the factor, the offset or both that turn a column of the reference into the batch's.

That one fits does not make it a fault: older people look much like an offset in age. A change of
population picks other rows, so its values stay on the reference's grid. Other units seldom do.
The limits were set on the `explanations` benchmark.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shiftguard._checks.learner import Floats
from shiftguard._core.phrases import number
from shiftguard._table.kinds.column import Column
from shiftguard._table.kinds.nearness import most_new_by_chance

#: The quantiles at these levels stand in for the rows.
_LEVELS = (np.arange(99) + 0.5) / 99
#: A conversion fits if it leaves no more between the distribution functions than sampling noise
#: (Kolmogorov's 99.9% point) and this allowance.
_NOISE, _ALLOWANCE = 1.95, 0.02
#: A batch that is surely converted may have drifted too, and may leave this much.
_DRIFT = 0.6
#: A conversion is exact if it lands this much of the batch on the reference's values, as a share
#: of what an unchanged batch would.
_EXACT = 0.85
#: The least factor, up or down, that is a fault: where undoing it is exact, with values off the
#: grid, where related columns stayed behind, and with no sign but its size.
_FACTOR_EXACT, _FACTOR_OFF_GRID, _FACTOR_UNFOLLOWED, _FACTOR_ALONE = 1.12, 1.25, 1.4, 8
#: The least move, in standard deviations: with such a sign, without one, and among few values.
_MOVE_WITH_SIGN, _MOVE_ALONE, _MOVE_OF_FEW = 1.5, 6, 50
#: Fewer distinct values than this share a step, or fit an offset, by chance.
_FEW_VALUES = 5
#: A value's relative error after float32 and a conversion.
_ROUNDING = 5e-7
#: (factor, offset) from Celsius to Fahrenheit, Celsius to kelvin, and Fahrenheit to kelvin.
_TO_WARMER = [(1.8, 32.0), (1.0, 273.15), (1 / 1.8, 273.15 - 32 / 1.8)]
_TEMPERATURES = [*_TO_WARMER, *((1 / a, -b / a) for a, b in _TO_WARMER)]


@dataclass(frozen=True)
class Conversion:
    """The batch holds about `factor * x + offset` where the reference holds `x`."""

    factor: float
    offset: float
    #: Large enough to be a fault, unless related columns moved too.
    is_large: bool
    #: The values left the reference's grid, as when whole numbers gain decimals.
    is_off_grid: bool
    #: Small enough for a change of population.
    is_natural: bool

    @property
    def kind(self) -> str:
        return "offset" if self.factor == 1 else "scale_and_offset" if self.offset else "scale"

    @property
    def words(self) -> str:
        offset = number(abs(self.offset))
        words = f"about {number(self.factor)} times as large"
        if self.factor == 1:
            words = f"an offset of about {'-' * (self.offset < 0)}{offset}"
        elif self.offset:
            words += f", {'plus' if self.offset > 0 else 'minus'} {offset}"
        return f"{words}: other units?"


class _Spread:
    """One side's sorted values, with the rows that hold each."""

    def __init__(self, values: Floats, counts: np.ndarray) -> None:
        self.values, self.counts = values[counts > 0], counts[counts > 0]
        self.below = np.append(0, self.counts.cumsum()) / counts.sum()
        self.quantiles = self.values[np.searchsorted(self.below, _LEVELS) - 1]
        self.commonest = self.values[np.argsort(-self.counts, kind="stable")[:3]]
        width = np.ptp(self.quantiles)  # Dividing by it first keeps the squares finite.
        self.deviation = (self.quantiles / width).std() * width if width else np.ptp(self.values)
        self.least_gap = np.diff(self.values).min(initial=np.abs(self.values).max())

    @cached_property
    def step(self) -> float:
        """The greatest decimal, such as 0.1 or 60, that nearly all rows are multiples of; or 0."""
        sizes = np.abs(self.quantiles[self.quantiles != 0])
        for unit in 10.0 ** -np.arange(10):
            if len(sizes) == 0 or unit < max(4 * _ROUNDING * np.median(sizes), 1e-15 * sizes.max()):
                break
            is_multiple = _is_multiple(sizes, unit)
            if is_multiple.mean() >= 0.9:
                return float(np.gcd.reduce(np.rint(sizes[is_multiple] / unit).astype(int)) * unit)
        return 0.0

    def share_between(self, low: Floats, high: Floats) -> Floats:
        return (
            self.below[np.searchsorted(self.values, high, "right")]
            - self.below[np.searchsorted(self.values, low)]
        )


def find_conversion(column: Column) -> Conversion | None:
    values = column.kind.original(column.distinct)
    counts = [
        side * np.isfinite(values) for side in (column.reference_counts, column.incoming_counts)
    ]
    if min(map(np.count_nonzero, counts)) < 2:
        return None
    has_new = counts[1][counts[0] == 0].sum() > most_new_by_chance(*counts)
    whole = _Sides(values, counts, has_new)
    # Zero is alike in any unit, so it would only dilute the evidence for a factor.
    nonzero = _Sides(values, [side * (values != 0) for side in counts], has_new)
    if not (has_new or whole.differ or nonzero.differ):
        return None
    # A factor keeps zeros, so a batch that lost them has moved in another way.
    zeros = [side[values == 0].sum() / side.sum() for side in counts]
    may_be_factor = zeros[1] > 0 or zeros[0] * counts[1].sum() < 10

    exact = whole.exact(_TEMPERATURES)
    exact = exact or (nonzero.exact(nonzero.likely_factors()) if may_be_factor else None)
    if exact:
        return exact
    ways = [(whole, *each) for each in _TEMPERATURES if whole.gap_left(1, 0) > _DRIFT]
    fits = [each for each in (sides.fit(*way) for sides, *way in ways) if each]
    if not fits:
        ways = [(nonzero, nonzero.factor(), 0.0)] * bool(may_be_factor) + [
            (whole, 1.0, whole.offset(1))
        ]
        fits = [each for each in (sides.fit(*way) for sides, *way in ways) if each]
    return min(fits, key=lambda fit: fit[0])[1] if fits else whole.factor_and_offset()


class _Sides:
    """Holds the batch against the reference, with a conversion undone."""

    def __init__(self, values: Floats, counts: list[np.ndarray], has_new_values: bool) -> None:
        self.before, self.now = (_Spread(values, side) for side in counts)
        self.tolerance = _NOISE * np.sqrt(sum(1 / side.sum() for side in counts)) + _ALLOWANCE
        shares = [side.cumsum() / side.sum() for side in counts]
        self.gap = float(np.abs(shares[0] - shares[1]).max())
        self.differ = self.gap > self.tolerance
        self.has_new_values = has_new_values
        self.is_varied = len(self.now.values) >= _FEW_VALUES

    def factor(self) -> float:
        """The ratios of quantiles near zero are noise, and sit out."""
        before, now = (np.sort(np.abs(side.quantiles)) for side in (self.before, self.now))
        ratios = (now / before)[len(_LEVELS) // 4 :]
        factor = float(np.median(ratios))
        scatter = np.median(np.abs(ratios / factor - 1))
        power = 10.0 ** round(np.log10(factor))
        if power != 1 and abs(np.log(factor / power)) < 2 * scatter:
            return power
        return (
            factor if scatter < 0.002 else float(f"{factor:.2g}")
        )  # Only the digits that it shows.

    def offset(self, factor: float) -> float:
        return float(np.median(self.now.quantiles - factor * self.before.quantiles))

    def likely_factors(self) -> list[tuple[float, float]]:
        """Ratios of values that may be one and the same. Neither side may hold a zero."""
        before, now = self.before, self.now
        of_commonest = (now.commonest[:, None] / before.commonest).ravel()
        ratios = [*of_commonest, *(now.quantiles / before.quantiles)[::4]]
        # Values that are all multiples of the least gap give that gap to more digits.
        gaps = [
            np.ptp(x.quantiles) / np.rint(np.ptp(x.quantiles) / x.least_gap) for x in (now, before)
        ]
        return [
            (each, 0.0) for each in np.unique([gaps[0] / gaps[1], *ratios]).tolist() if each > 0
        ]

    def gap_left(self, factor: float, offset: float) -> float:
        """Values may have been rounded after the conversion, so each may be half a step off."""
        undone = (self.now.quantiles - offset) / factor
        slack = 0.02 * np.minimum(np.abs(undone), self.before.deviation or np.inf)
        slack += self.now.step / 2 / factor
        short = _LEVELS - self.before.share_between(undone - np.inf, undone + slack)
        over = 1 - self.before.share_between(undone - slack, undone + np.inf) - _LEVELS
        return float(np.maximum(short, over).max())

    def landed(self, factor: float, offset: float) -> float:
        """The share of the batch that the conversion, undone, puts on the reference's values."""
        undone = (self.now.quantiles - offset) / factor
        slack = 0.01 * min(self.now.least_gap / factor, self.before.least_gap)
        slack += _ROUNDING * (np.abs(undone) + abs(offset / factor))
        return float(np.mean(self.before.share_between(undone - slack, undone + slack) > 0))

    def exact(self, ways: list[tuple[float, float]]) -> Conversion | None:
        """Of those that put the batch's new values back on the reference's, the closest fit."""
        needed = _EXACT * (
            1
            - np.mean(self.before.counts == 1) * len(self.before.counts) / self.before.counts.sum()
        )
        if not self.has_new_values or needed < 0.5 or self.landed(1, 0) >= needed:
            return None
        ways = [way for way in ways if self.landed(*way) >= needed]
        if not ways:
            return None
        best = min(ways, key=lambda way: self.gap_left(*way))
        # A few values can land by chance, but many cannot, so then the batch may have drifted far.
        are_many = len(np.unique(self.now.quantiles)) >= 2 * _FEW_VALUES
        is_sure = are_many and self.has_another_grid(best[0])
        if self.gap_left(*best) > max(self.tolerance, _DRIFT * is_sure):
            return None
        is_off_grid = self.is_varied and self.has_another_grid(best[0])
        is_far = self.is_varied and self.move(*best) >= _MOVE_WITH_SIGN
        is_large = best in _TEMPERATURES or _size(best[0]) >= (
            _FACTOR_EXACT if is_off_grid else _FACTOR_OFF_GRID
        )
        return (
            Conversion(*best, True, is_off_grid, is_natural=False) if is_far or is_large else None
        )

    def fit(self, factor: float, offset: float) -> tuple[float, Conversion] | None:
        """The conversion with the gap that it leaves, if that is small."""
        gap = self.gap_left(factor, offset)
        size = _size(factor)
        move = self.move(factor, offset)
        is_off_grid = self.has_another_grid(factor) and self.has_new_values
        may_have_drifted = not offset and (size >= _FACTOR_ALONE or is_off_grid)
        if (factor, offset) == (1, 0) or not (self.differ or self.has_new_values):
            return None
        if gap > max(self.tolerance, _DRIFT**2 * self.gap * may_have_drifted):
            return None
        is_far = self.gap >= max(_DRIFT, self.tolerance)
        if offset:
            # A counter or a month moves along its grid, and no column need follow it.
            needed = _MOVE_ALONE if self.before.step and not is_off_grid else _MOVE_WITH_SIGN
            is_large = move >= (needed if self.is_varied else _MOVE_OF_FEW)
            is_natural = move < _MOVE_ALONE and (factor, offset) not in _TEMPERATURES
            is_large |= (factor, offset) in _TEMPERATURES
        elif is_off_grid:
            is_large = size >= _FACTOR_OFF_GRID or (is_far and self.is_varied)
            is_natural = False
        else:
            is_large = size >= _FACTOR_UNFOLLOWED or (move >= _MOVE_ALONE and self.is_varied)
            is_large &= self.landed(1, 0) < 0.95
            is_natural = not is_far and size < _FACTOR_ALONE
        return gap, Conversion(factor, offset, bool(is_large), is_off_grid, bool(is_natural))

    def factor_and_offset(self) -> Conversion | None:
        if min(len(np.unique(x.quantiles)) for x in (self.before, self.now)) < _FEW_VALUES:
            return None
        before, now = (
            np.abs(x.quantiles - np.median(x.quantiles)).mean() for x in (self.before, self.now)
        )
        factor = float(f"{now / before:.2g}")
        found = self.fit(factor, self.offset(factor))
        if found is None or not found[1].is_large:
            return None
        # One season is narrower than a year, so a narrow batch that lies far off shows no factor.
        if factor < 1 and self.move(1, self.offset(1)) >= _MOVE_ALONE:
            return Conversion(1.0, self.offset(1), True, found[1].is_off_grid, is_natural=False)
        return found[1]

    def has_another_grid(self, factor: float) -> bool:
        """It left the grid, or its step grew by the factor, as from minutes to seconds."""
        before, now = self.before.step, self.now.step
        sizes = self.now.quantiles[self.now.quantiles != 0]
        if before == 0 or len(sizes) == 0:
            return False
        is_coarser = self.is_varied and before < now and abs(np.log(now / before / factor)) < 0.2
        return bool(is_coarser or _is_multiple(sizes, before).mean() < 0.5)

    def move(self, factor: float, offset: float) -> float:
        """How far a conversion takes the typical value, in the reference's standard deviations."""
        moved = float(np.abs((factor - 1) * self.before.quantiles + offset).mean())
        return moved / self.before.deviation if self.before.deviation else 0.0


def _is_multiple(values: Floats, step: float) -> np.ndarray:
    return np.abs(values - np.rint(values / step) * step) <= _ROUNDING / 2 * np.abs(values)


def _size(factor: float) -> float:
    return max(factor, 1 / factor)
