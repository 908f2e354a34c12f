"""Find the factor, the offset or both that turn a column of the reference into the batch's.

That one fits does not make it a fault: older people look much like an offset in age. A change of
population picks other rows, so its values stay on the reference's grid and related columns follow.
Other units do neither. Where there is no grid and no related column, only a change too large for a
population counts. The limits were set on the `explanations` benchmark.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.phrases import number
from shiftguard._shift.explaining.number_sides import FAR_APART, FEW_VALUES, NumberSides
from shiftguard._shift.explaining.spread import LEVELS
from shiftguard._table.columns.binned import BinnedTable

Floats = NDArray[np.float64]

#: A batch that is surely converted may have drifted too, and may leave this much.
_DRIFT = 0.35
#: The least factor, up or down, that is a fault: with values off the grid, with related columns
#: that stayed behind, and with no sign but its size.
_FACTOR_OFF_GRID = 1.25
_FACTOR_UNFOLLOWED = 1.4
_FACTOR_ALONE = 8
#: Where undoing it puts many values back exactly, as from miles to knots. Less may be a price rise.
_FACTOR_EXACT = 1.12
#: The least move, in the reference's standard deviations, with such a sign, without one, and in a
#: column of few values.
_MOVE_WITH_SIGN = 1.5
_MOVE_ALONE = 6
_MOVE_OF_FEW_VALUES = 50
#: A batch that should hold this many zeros does not lack them by chance.
_EXPECTED_ZEROS = 10
#: A factor gets a third digit if the quantiles' ratios agree within this share.
_PRECISE = 0.002
#: (factor, offset) from Celsius to Fahrenheit, Celsius to kelvin, and Fahrenheit to kelvin.
_TO_WARMER = [(1.8, 32.0), (1.0, 273.15), (1 / 1.8, 273.15 - 32 / 1.8)]
_TEMPERATURES = np.array([*_TO_WARMER, *((1 / a, -b / a) for a, b in _TO_WARMER)])


@dataclass(frozen=True)
class Conversion:
    """The batch holds about `factor * x + offset` where the reference holds `x`."""

    factor: float
    offset: float
    is_fault: bool = True
    #: How many of the factor's digits the data bear out.
    digits: int = 3
    #: The values left the reference's grid, and undoing it puts them back. No season does that.
    is_exact: bool = False

    @property
    def kind(self) -> str:
        return "offset" if self.factor == 1 else "scale_and_offset" if self.offset else "scale"

    @property
    def words(self) -> str:
        factor = number(float(f"{self.factor:.{self.digits}g}"))
        offset = number(abs(self.offset))
        words = f"about {factor} times as large"
        if self.factor == 1:
            words = f"an offset of about {'-' * (self.offset < 0)}{offset}"
        elif self.offset:
            words += f", {'plus' if self.offset > 0 else 'minus'} {offset}"
        return f"{words}: other units?" if self.is_fault else words


def find_conversion(table: BinnedTable, feature: int) -> Conversion | None:
    """The likely fault; or else a small offset that took the values off the reference's grid."""
    column = table.columns[feature]
    values = column.kind.original(column.distinct)
    is_finite = np.isfinite(values)
    counts = column.reference_counts * is_finite, column.incoming_counts * is_finite
    if min(map(np.count_nonzero, counts)) < 2:
        return None
    # Zero is alike in any unit, so it would only dilute the evidence for a factor.
    whole = nonzero = NumberSides(table, feature, values, *counts)
    if (values == 0).any():
        nonzero = NumberSides(table, feature, values, *(side * (values != 0) for side in counts))
    if not (whole.differ or nonzero.differ):
        return None
    if exact := _temperature(whole):
        return exact
    # A factor keeps zeros, so a batch that lost them has moved in another way.
    zeros = [side[values == 0].sum() / side.sum() for side in counts]
    may_be_factor = zeros[1] > 0 or zeros[0] * counts[1].sum() < _EXPECTED_ZEROS
    if may_be_factor and (exact := _exact_factor(nonzero)):
        return exact
    fits = [*(_factor(nonzero) if may_be_factor else ()), *_offset(whole)]
    if not (fits := fits or [*_factor_and_offset(whole)]):
        return None
    best = min(fits, key=lambda fit: fit[0])[1]
    step = whole.reference.step
    is_nudge = best.factor == 1 and whole.left_the_grid and step / 100 < abs(best.offset) < step
    return best if best.is_fault or is_nudge else None


def _exact_factor(sides: NumberSides) -> Conversion | None:
    if not sides.has_new_values:
        return None
    if not (found := sides.best_exact(sides.likely_factors, np.zeros_like(sides.likely_factors))):
        return None
    is_far = sides.is_varied and sides.move(*found) >= _MOVE_WITH_SIGN
    is_exact = sides.is_varied and sides.left_the_grid
    is_large = _size(found[0]) >= (_FACTOR_EXACT if is_exact else _FACTOR_OFF_GRID)
    return Conversion(*found, is_exact=is_exact) if is_far or is_large else None


def _temperature(sides: NumberSides) -> Conversion | None:
    factors, offsets = _TEMPERATURES.T
    if exact := sides.best_exact(factors, offsets):
        return Conversion(*exact, is_exact=sides.is_varied and sides.left_the_grid)
    gaps = sides.gaps_left(factors, offsets)
    if sides.gap < FAR_APART or gaps.min() > sides.tolerance:
        return None
    if not sides.left_the_grid and sides.are_followed(by_size=False):
        return None
    return Conversion(*_TEMPERATURES[gaps.argmin()].tolist())


def _factor(sides: NumberSides) -> Iterator[tuple[float, Conversion]]:
    """With the gap that it leaves. The ratios of quantiles near zero are noise, and sit out."""
    before, after = np.abs(sides.reference.quantiles), np.abs(sides.incoming.quantiles)
    ratios = (np.sort(after) / np.sort(before))[len(LEVELS) // 4 :]
    factor = float(np.median(ratios))
    size, gap = _size(factor), float(sides.gaps_left(factor)[0])
    is_sure = size >= _FACTOR_ALONE or (sides.has_another_grid(factor) and sides.has_new_values)
    if gap > max(sides.tolerance, _DRIFT * sides.gap * is_sure) or not sides.differ:
        return
    scatter = np.median(np.abs(ratios / factor - 1))
    power = 10.0 ** round(np.log10(factor))
    if power != 1 and abs(np.log(factor / power)) < 2 * scatter:
        factor = power
    sharp = sides.sharpened(factor)
    digits = 3 if sharp or scatter < _PRECISE else 2
    yield gap, Conversion(sharp or factor, 0.0, _is_faulty_factor(sides, factor), digits)


def _is_faulty_factor(sides: NumberSides, factor: float) -> bool:
    size, is_far = _size(factor), sides.gap >= max(FAR_APART, sides.tolerance)
    if size < _FACTOR_OFF_GRID and not sides.is_varied:
        return False
    if sides.has_another_grid(factor):
        if size >= _FACTOR_ALONE:
            return True
        return (size >= _FACTOR_OFF_GRID or is_far) and not sides.are_followed(by_size=True)
    if sides.stays_on_the_values:
        return False
    if size < _FACTOR_UNFOLLOWED:
        return sides.move(factor, 0) >= _MOVE_ALONE
    if (followed := sides.are_followed(by_size=True)) is None:
        return is_far or size >= _FACTOR_ALONE
    return not followed


def _offset(sides: NumberSides) -> Iterator[tuple[float, Conversion]]:
    offset = _median_offset(sides)
    if (
        offset
        and sides.differ
        and (gap := float(sides.gaps_left(1.0, offset)[0])) <= sides.tolerance
    ):
        yield gap, Conversion(1.0, offset, _is_faulty_move(sides, sides.move(1.0, offset)))


def _factor_and_offset(sides: NumberSides) -> Iterator[tuple[float, Conversion]]:
    before, after = sides.reference.quantiles, sides.incoming.quantiles
    if min(len(np.unique(before)), len(np.unique(after))) < FEW_VALUES:
        return
    factor = np.abs(after - np.median(after)).mean() / np.abs(before - np.median(before)).mean()
    offset = np.median(after - factor * before)
    move = sides.move(factor, offset)
    gap = float(sides.gaps_left(factor, offset)[0])
    if gap > sides.tolerance or not _is_faulty_move(sides, move):
        return
    alone = _median_offset(sides)
    # One season is narrower than a year, so a narrow batch that lies far off shows no factor.
    if factor < 1 and sides.move(1.0, alone) >= _MOVE_ALONE:
        yield gap, Conversion(1.0, alone)
    else:
        yield gap, Conversion(float(factor), float(offset), digits=2)


def _median_offset(sides: NumberSides) -> float:
    return float(np.median(sides.incoming.quantiles - sides.reference.quantiles))


def _is_faulty_move(sides: NumberSides, move: float) -> bool:
    # Two or three values fit an offset whenever all are replaced, as a monthly index's are.
    if not sides.is_varied and move < _MOVE_OF_FEW_VALUES:
        return False
    if move < _MOVE_WITH_SIGN or sides.left_the_grid:
        return move >= _MOVE_WITH_SIGN
    followed = sides.are_followed(by_size=False)
    # A counter or a month moves along its grid, and no column need follow it.
    if followed is None or sides.reference.step:
        return move >= _MOVE_ALONE and not followed
    return not followed


def _size(factor: float) -> float:
    return max(factor, 1 / factor)
