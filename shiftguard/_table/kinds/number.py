"""Numbers and booleans, at float32 precision so that float32 and float64 storage agree.

Numbers that float32 would blur are first moved or scaled to where it tells them apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from shiftguard._core.arrays import Floats, Mask
from shiftguard._sources.amounts import MARKS, read_amounts
from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.values.cells import Cells, as_booleans, read_cells

_LARGEST = float(np.finfo(np.float32).max)
#: float32 holds every whole number up to this.
EXACT_UP_TO = 2**24
#: Numbers beyond this, or below its inverse, are scaled, so that their squares fit float32 too.
_EXTREME = 1e18
#: Digits with more different endings than this are codes, such as the postcode 1012 AB.
_MOST_UNITS = 5


@dataclass(frozen=True)
class Number(Kind):
    noun = "numbers"
    is_plain = is_number = True

    #: Set where one side was saved with fewer decimals, so that both are rounded alike.
    decimals: int | None = None
    #: A feature is (number - origin) / unit.
    origin: float = 0.0
    unit: float = 1.0
    #: The reference held them as text, such as 70.5 kg.
    is_written: bool = False
    #: The unit of such text. A number in another unit is read as a null. With None, any will do.
    written_unit: str | None = None

    @classmethod
    def fit(cls, sides: tuple[Cells, Cells]) -> Number:
        if all(side.holds != "number" for side in sides):
            return Boolean()
        finite = [side.finite for side in sides if len(side.finite)]
        if not finite:
            return cls()
        low, high = min(side.bounds[0] for side in sides), max(side.bounds[1] for side in sides)
        if not 1 / _EXTREME < max(-low, high) < _EXTREME:
            return cls(unit=_unit(np.concatenate(finite)))
        # Large numbers that lie close together are measured from a round origin below them.
        is_narrow = 1 <= high - low < min(abs(low) / 100, EXACT_UP_TO)
        if is_narrow and abs(low) > EXACT_UP_TO and not one_is_float32(finite):
            power = 10.0 ** math.ceil(math.log10(high - low))
            return cls(origin=math.floor(low / power) * power)
        if all(side.is_whole for side in sides):
            return cls()
        return cls(decimals=_lost_decimals(finite, max(-low, high)))

    def read(self, series: pd.Series) -> list[Values]:
        cells = as_booleans(read_cells(series))
        return self.convert(as_numbers(cells, self.written_unit))

    def convert(self, cells: Cells) -> list[Values]:
        with np.errstate(over="ignore"):
            rounded = cells.values if self.decimals is None else cells.values.round(self.decimals)
            values = ((rounded - self.origin) / self.unit).astype(np.float32)
        overflowed = np.isinf(values) & np.isfinite(cells.values)
        values[overflowed] = np.copysign(_LARGEST, values[overflowed])
        values += 0  # -0.0 becomes 0.0, so that equal numbers hash alike
        return [values]

    def original(self, values: ArrayLike) -> Floats:
        return np.asarray(values, dtype=np.float64) * self.unit + self.origin

    def show(self, value: float) -> str:
        return f"{self.cell(value):.15g}" if self.origin else f"{self.original(value):.7g}"

    def cell(self, value: float) -> float:
        """With no more digits than its float32 needs."""
        shortest = float(str(np.float32(value)))
        return float(f"{self.original(shortest):.15g}")


@dataclass(frozen=True)
class Boolean(Number):
    noun = "booleans"
    is_boolean = True

    def show(self, value: float) -> str:
        return "true" if value else "false"

    def cell(self, value: float) -> bool:
        return bool(value)


def written_unit(reference: Cells) -> str | None:
    """The commonest unit, if text that seldom repeats holds amounts such as 70.5 kg and not ids."""
    sample = pa.array(reference.some_labels(200), pa.string())
    units = _amounts(sample)[1].to_pandas()
    is_id = pc.match_substring_regex(sample, r"^(0\d|\d{16})").to_pandas()
    if (units.notna() & ~is_id).mean() < 0.9 or units.nunique() > _MOST_UNITS:
        return None
    is_measured = pc.match_substring_regex(sample, r"\d[., ]").true_count > len(sample) / 2
    return units.mode()[0] if is_measured or len(pc.utf8_length(sample).unique()) >= 3 else None


def as_numbers(cells: Cells, unit: str | None = None) -> Cells:
    """The amounts in text that are bare or in this unit, if one is given. The rest are nulls."""
    if cells.holds in ("number", "boolean"):
        return cells
    if cells.holds != "text":
        return Cells("empty", np.full(len(cells.values), np.nan))
    text = pc.utf8_trim_whitespace(pa.array(cells.labels, pa.string()))
    numbers, units = _amounts(text)
    if unit is not None:
        numbers = pc.if_else(pc.is_in(units, pa.array(["", unit])), numbers, None)
    return read_cells(pd.Series(cells.look_up(numbers)))


def in_other_units(labels: ArrayLike, unit: str) -> Mask:
    """Which of these texts are amounts that `as_numbers` turns into nulls."""
    units = _amounts(pc.utf8_trim_whitespace(pa.array(labels, pa.string())))[1]
    return ~np.asarray(pc.is_in(units, pa.array(["", unit, None])))


def _amounts(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Numbers and units, by the decimal mark that fits more cells, or else by the point."""
    return min((read_amounts(text, mark) for mark in MARKS), key=lambda read: read[0].null_count)


def one_is_float32(sides: list[Floats]) -> bool:
    """Whether just one side was stored as float32, so that finer differences mean nothing."""
    with np.errstate(over="ignore"):
        return len({bool((side.astype(np.float32) == side).all()) for side in sides}) > 1


def _unit(numbers: Floats) -> float:
    """A power of ten near the typical size, if that is extreme and not just an outlier."""
    sizes = np.sort(np.abs(numbers[numbers != 0]))
    typical = sizes[len(sizes) // 2] if len(sizes) else 1.0
    if 1 / _EXTREME < typical < _EXTREME:
        return 1.0
    return 10.0 ** max(math.floor(math.log10(typical)), -300)


def _lost_decimals(sides: list[Floats], largest: float) -> int | None:
    """The decimals that just one side was rounded to, if that is under 1% of the spread."""
    if len(sides) < 2 or not 1e-9 < largest < 1e9:
        return None
    spread = min(side.std() for side in sides)
    if spread == 0:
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


def _is_rounded(values: Floats, decimals: int) -> bool:
    return bool((np.abs(values - values.round(decimals)) <= 1e-7 * np.abs(values)).all())
