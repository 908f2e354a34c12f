"""Numbers and booleans, at float32 precision so that float32 and float64 storage agree.

Numbers that float32 would blur are first moved or scaled to where it tells them apart.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.values.cells import Cells, as_booleans, look_up, read_cells

_LARGEST = float(np.finfo(np.float32).max)
#: float32 holds every whole number up to this.
EXACT_UP_TO = 2**24
#: Numbers beyond this, or below its inverse, are scaled, so that their squares fit float32 too.
_EXTREME = 1e18
#: A number with perhaps a sign or a bracket before it, and a unit after it.
_AMOUNT = re.compile(
    r"[^\w.-]{0,3}(?P<number>-?(?:0|[1-9][\d,]{0,14})(?P<decimals>\.\d+)?(?:[eE][+-]?\d+)?)"
    r"(?P<unit> [^\d\s]{1,8})?(?(decimals)\D{0,8}|\W{0,2})"
)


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
        is_narrow = 1 <= high - low < min(abs(low) / 100, EXACT_UP_TO)
        if is_narrow and abs(low) > EXACT_UP_TO and not one_is_float32(finite):
            power = 10.0 ** math.ceil(math.log10(high - low))
            return cls(origin=math.floor(low / power) * power)
        if all(side.is_whole for side in sides):
            return cls()
        return cls(decimals=_lost_decimals(finite, max(-low, high)))

    def read(self, series: pd.Series) -> list[Values]:
        cells = as_booleans(read_cells(series))
        return self.convert(as_numbers(cells))

    def convert(self, cells: Cells) -> list[Values]:
        with np.errstate(over="ignore"):
            rounded = cells.values if self.decimals is None else cells.values.round(self.decimals)
            if (self.origin, self.unit) != (0, 1):
                rounded = (rounded - self.origin) / self.unit
            values = rounded.astype(np.float32)
        if (infinite := np.isinf(values)).any():
            overflowed = infinite & np.isfinite(cells.values)
            values[overflowed] = np.copysign(_LARGEST, values[overflowed])
        values += 0  # -0.0 becomes 0.0, so that equal numbers hash alike
        return [values]

    def original(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(values, dtype=np.float64) * self.unit + self.origin

    def show(self, value: float) -> str:
        return self.literal(value) if self.origin else f"{self.original(value):.7g}"

    def literal(self, value: float) -> str:
        """With no more digits than its float32 needs."""
        shortest = float(str(np.float32(value)))
        return repr(float(f"{self.original(shortest):.15g}")).removesuffix(".0")


@dataclass(frozen=True)
class Boolean(Number):
    noun = "booleans"
    is_boolean = True

    def show(self, value: float) -> str:
        return "true" if value else "false"

    def literal(self, value: float) -> str:
        return self.show(value).upper()


def are_written_amounts(reference: Cells) -> bool:
    """Whether text that seldom repeats holds amounts, such as 70.5 kg, rather than ids."""
    assert reference.labels is not None
    sample = reference.labels[:: len(reference.labels) // 200 + 1]
    amounts = [match for label in sample if (match := _AMOUNT.fullmatch(label))]
    if len(amounts) < 0.9 * len(sample):
        return False
    is_measured = (
        sum(bool(match["decimals"] or match["unit"]) for match in amounts) > len(sample) / 2
    )
    return is_measured or len({len(match["number"]) for match in amounts}) >= 3


def as_numbers(cells: Cells) -> Cells:
    """The amounts in text. Whatever else is not a number counts as a null."""
    if cells.holds in ("number", "boolean"):
        return cells
    if cells.holds != "text" or cells.labels is None:
        return Cells("empty", np.full(len(cells.values), np.nan))
    matches = (_AMOUNT.fullmatch(label.strip()) for label in cells.labels)
    written = [
        match["number"].replace(",", "") if match else label
        for match, label in zip(matches, cells.labels, strict=True)
    ]
    return read_cells(pd.Series(look_up(pd.to_numeric(written, errors="coerce"), cells.values)))


def one_is_float32(sides: list[NDArray[np.float64]]) -> bool:
    """Whether just one side was stored as float32, so that finer differences mean nothing."""
    with np.errstate(over="ignore"):
        return len({bool((side.astype(np.float32) == side).all()) for side in sides}) > 1


def _unit(numbers: NDArray[np.float64]) -> float:
    """A power of ten near the typical size, if that is extreme and not just an outlier."""
    sizes = np.sort(np.abs(numbers[numbers != 0]))
    typical = sizes[len(sizes) // 2] if len(sizes) else 1.0
    if 1 / _EXTREME < typical < _EXTREME:
        return 1.0
    return 10.0 ** max(math.floor(math.log10(typical)), -300)


def _lost_decimals(sides: list[NDArray[np.float64]], largest: float) -> int | None:
    """The decimals that just one side was rounded to, if that is under 1% of the spread."""
    if len(sides) < 2 or not 1e-9 < largest < 1e9:
        return None
    if (spread := min(side.std() for side in sides)) == 0:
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
