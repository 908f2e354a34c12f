"""Read a column of any dtype as numbers, text, times or vectors, so that storage never matters.

A column of objects or text is read one distinct value at a time, and its rows then point at those
values. Nothing here looks at the other table.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api import types

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.errors import InputError
from shiftguard._core.options import MAX_CELL_CHARACTERS, MAX_VECTOR_LENGTH
from shiftguard._table.values.dates import spells_dates

CellType = Literal["empty", "number", "boolean", "text", "time", "vector", "nested"]

_NUMBERS = {"integer", "floating", "decimal", "mixed-integer-float"}
_TIMES = {"date", "datetime", "datetime64", "period"}


@dataclass(frozen=True, eq=False)
class Cells:
    """One side of a column. `values` is NaN for a null, and indexes `labels` if there are any."""

    holds: CellType
    values: Array
    #: The distinct strings of text and written times; the cells themselves of nested values.
    #: Other columns have none.
    labels: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))
    #: The cells that are not null, where float64 cannot hold them: typed times and huge integers.
    exact: Array | None = None

    @property
    def nulls(self) -> Mask:
        return np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])

    @cached_property
    def finite(self) -> Floats:
        is_finite = np.isfinite(self.values)
        return self.values if is_finite.all() else self.values[is_finite]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest finite number; with none, infinity and its negative."""
        return float(self.finite.min(initial=np.inf)), float(self.finite.max(initial=-np.inf))

    @property
    def largest(self) -> float:
        return max(-self.bounds[0], self.bounds[1])

    @cached_property
    def is_whole(self) -> bool:
        return bool((np.rint(self.finite) == self.finite).all())

    @property
    def places(self) -> Places:
        """Each row's place among the labels, or -1 for a row that has no label."""
        if len(self.labels) == 0:
            return np.full(len(self.values), -1)
        return np.fmax(self.values, -1).astype(np.intp)

    @cached_property
    def label_counts(self) -> Places:
        return np.bincount(self.places + 1, minlength=len(self.labels) + 1)[1:]

    def look_up(self, per_label: ArrayLike) -> Floats:
        """From a number for each label to one for each row. A row with no label gets NaN."""
        return np.append(np.asarray(per_label, np.float64), np.nan).take(self.places)

    def some_labels(self, most: int) -> NDArray[np.object_]:
        """From all over the column, for a guess at what it holds."""
        return self.labels[:: len(self.labels) // most + 1]


def read_cells(series: pd.Series) -> Cells:
    dtype = series.dtype
    if types.is_bool_dtype(dtype) and not isinstance(dtype, pd.CategoricalDtype):
        return _unless_empty("boolean", series.to_numpy(dtype=np.float64, na_value=np.nan))
    if types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype):
        return _read_numbers(series)
    if dtype.kind == "m":
        return read_cells(series.dt.total_seconds())
    if isinstance(dtype, pd.PeriodDtype):
        return read_cells(series.dt.start_time)
    if dtype.name.startswith("datetime"):
        moments = (series if series.dt.tz is None else series.dt.tz_convert(None)).to_numpy()
        nulls = np.isnat(moments)
        holds: CellType = "empty" if nulls.all() else "time"
        return Cells(holds, np.where(nulls, np.nan, 0), exact=moments[~nulls])
    if _holds_containers(series):
        return _read_containers(series)
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # lists or dicts among plain values
        return _read_containers(series)
    if len(distinct) == 0:
        return Cells("empty", np.full(len(series), np.nan))
    positions = np.where(codes < 0, np.nan, codes)
    return _read_objects(series.name, Cells("text", positions, np.asarray(distinct, dtype=object)))


def read_as_text(series: pd.Series) -> Cells:
    """Every value as a label, whatever its type. Large integers stay exact."""
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {series.name!r} holds lists, which cannot be labels.") from None
    return Cells("text", np.where(codes < 0, np.nan, codes), _as_labels(distinct))


def as_text(value: Any) -> str:
    """One spelling for 1, 1.0 and Decimal("1.0")."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer):
        return str(value)
    if _is_exactly_whole(value):
        return str(int(value))
    if isinstance(value, Real | Decimal):
        number = float(value)
        return str(int(number)) if number.is_integer() else f"{number:.7g}"
    return str(value)


def as_booleans(
    cells: Cells,
    false: tuple[str, ...] = ("false", "f", "no", "n"),
    true: tuple[str, ...] = ("true", "t", "yes", "y"),
) -> Cells:
    """Text as booleans if it holds no other word; otherwise the cells as they are."""
    if cells.holds != "text":
        return cells
    if not all(label.lower() in false + true for label in cells.labels):
        return cells
    return Cells("boolean", cells.look_up([label.lower() in true for label in cells.labels]))


def _read_numbers(series: pd.Series) -> Cells:
    cells = _unless_empty("number", series.to_numpy(dtype=np.float64, na_value=np.nan))
    if series.dtype.kind in "iu" and cells.holds == "number" and cells.largest > 2**53:
        return replace(cells, exact=series.dropna().to_numpy(dtype=f"{series.dtype.kind}8"))
    return cells


def _unless_empty(holds: CellType, values: Floats) -> Cells:
    return Cells("empty" if np.isnan(values).all() else holds, values)


def _read_objects(name: object, cells: Cells) -> Cells:
    """The labels of `cells` are still Python's objects, and their types say what it holds."""
    distinct = cells.labels
    inferred = types.infer_dtype(distinct)
    if inferred == "boolean":
        return Cells("boolean", cells.look_up(distinct))
    if inferred in _TIMES:
        return Cells("time", cells.values, _as_labels(distinct))
    if inferred == "timedelta":
        return Cells("number", cells.look_up(pd.to_timedelta(distinct).total_seconds()))
    if inferred != "string":
        if inferred in _NUMBERS or all(isinstance(value, Real | Decimal) for value in distinct):
            return _read_boxed_numbers(cells)
        distinct = _as_labels(distinct)
    longest = max(map(len, distinct))
    if longest > MAX_CELL_CHARACTERS:
        raise InputError(
            f"Column {name!r} holds a value of {longest:,} characters; the limit is "
            f"{MAX_CELL_CHARACTERS:,}. Leave the column out with ignore=."
        )
    cells = Cells("time" if spells_dates(distinct) else "text", cells.values, distinct)
    return as_booleans(cells, ("false",), ("true",))


def _as_labels(values: Any) -> NDArray[np.object_]:
    return np.array(list(map(as_text, values.tolist())), dtype=object)


def _read_boxed_numbers(boxed: Cells) -> Cells:
    """Python's integers and decimals, in which databases hand over long ids."""
    cells = _unless_empty("number", boxed.look_up(boxed.labels))
    if cells.largest > 2**53 and all(map(_is_exactly_whole, boxed.labels)):
        wholes = np.array(list(map(int, boxed.labels)))
        if wholes.dtype.kind not in "iu":  # Too long for 64 bits.
            return replace(boxed, labels=_as_labels(boxed.labels))
        return replace(cells, exact=wholes[boxed.places[~boxed.nulls]])
    return cells


def _is_exactly_whole(value: object) -> bool:
    if isinstance(value, Decimal):
        return value.is_finite() and value == value.to_integral_value()
    return isinstance(value, int | np.integer)


def _holds_containers(series: pd.Series) -> bool:
    if isinstance(series.dtype, pd.ArrowDtype):
        return series.dtype.type in (list, dict)
    if series.dtype != object:
        return False
    return any(isinstance(cell, list | tuple | np.ndarray) for cell in series.iloc[:100])


def _read_containers(series: pd.Series) -> Cells:
    present = series.notna().to_numpy()
    cells = series[present].to_numpy(dtype=object)
    positions = np.where(present, present.cumsum() - 1, np.nan)
    nested = Cells("nested" if len(cells) else "empty", positions, cells)
    try:
        vectors = np.array(list(cells), dtype=np.float32)
    except (TypeError, ValueError):  # ragged, or not numbers
        return nested
    if vectors.ndim != 2 or vectors.shape[1] == 0:
        return nested
    if vectors.shape[1] > MAX_VECTOR_LENGTH:
        raise InputError(
            f"Column {series.name!r} holds vectors of {vectors.shape[1]:,} numbers; the limit is "
            f"{MAX_VECTOR_LENGTH:,}. Shorten them, or leave the column out with ignore=."
        )
    values = np.full((len(series), vectors.shape[1]), np.nan, dtype=np.float32)
    values[present] = vectors
    values[~np.isfinite(values).all(axis=1)] = np.nan
    return Cells("vector", values)
