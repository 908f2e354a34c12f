"""Read a column of any dtype as numbers, text, times or vectors, so that storage never matters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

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
    values: NDArray[Any]
    #: The distinct strings of text and written times; the cells themselves of nested values.
    labels: NDArray[np.object_] | None = None
    #: The cells that are not null, where float64 cannot hold them: typed times and huge integers.
    exact: NDArray[Any] | None = None

    @property
    def nulls(self) -> NDArray[np.bool_]:
        return np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])

    @cached_property
    def finite(self) -> NDArray[np.float64]:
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
        return all((np.rint(part) == part).all() for part in (self.finite[:50], self.finite))

    @cached_property
    def label_counts(self) -> NDArray[np.intp]:
        return np.bincount(self.finite.astype(np.intp))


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
    return _read_distinct(series.name, positions, np.asarray(distinct, dtype=object))


def read_as_text(series: pd.Series) -> Cells:
    """Every value as a label, whatever its type. Large integers stay exact."""
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {series.name!r} holds lists, which cannot be labels.") from None
    labels = np.array([as_text(value) for value in distinct.tolist()], dtype=object)
    return Cells("text", np.where(codes < 0, np.nan, codes), labels)


def as_text(value: object) -> str:
    """One spelling for 1, 1.0 and Decimal("1.0")."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_ | int | np.integer):
        return str(value)
    if isinstance(value, Decimal) and _is_exactly_whole(value):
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
    if cells.holds != "text" or cells.labels is None:
        return cells
    if not all(label.lower() in false + true for label in cells.labels):
        return cells
    truth = np.array([label.lower() in true for label in cells.labels])
    return Cells("boolean", look_up(truth, cells.values))


def look_up(table: NDArray[Any], positions: NDArray[Any]) -> NDArray[np.float64]:
    """`table[positions]`, where a NaN position gives NaN."""
    padded = np.append(table.astype(np.float64), np.nan)
    return padded.take(np.fmin(positions, len(table)).astype(np.intp))


def _read_numbers(series: pd.Series) -> Cells:
    if isinstance(series.dtype, np.dtype):
        values = series.to_numpy().astype(np.float64, copy=False)
    else:
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
    cells = _unless_empty("number", values)
    if series.dtype.kind in "iu" and cells.holds == "number" and cells.largest > 2**53:
        return replace(cells, exact=series.dropna().to_numpy(dtype=f"{series.dtype.kind}8"))
    return cells


def _unless_empty(holds: CellType, values: NDArray[np.float64]) -> Cells:
    is_empty = np.isnan(values[:1]).all() and np.isnan(values).all()
    return Cells("empty" if is_empty else holds, values)


def _read_distinct(name: object, positions: NDArray[np.float64], distinct: NDArray[Any]) -> Cells:
    inferred = types.infer_dtype(distinct)
    if inferred == "boolean":
        return Cells("boolean", look_up(distinct, positions))
    if inferred in _TIMES:
        return Cells("time", positions, np.array(list(map(str, distinct)), dtype=object))
    if inferred == "timedelta":
        return Cells("number", look_up(pd.to_timedelta(distinct).total_seconds().values, positions))
    if inferred != "string":
        if inferred in _NUMBERS or all(isinstance(value, Real | Decimal) for value in distinct):
            return _read_boxed_numbers(positions, distinct)
        distinct = np.array([as_text(value) for value in distinct], dtype=object)
    if (longest := max(map(len, distinct))) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"Column {name!r} holds a value of {longest:,} characters; the limit is "
            f"{MAX_CELL_CHARACTERS:,}. Leave the column out with ignore=."
        )
    cells = Cells("time" if spells_dates(distinct) else "text", positions, distinct)
    return as_booleans(cells, ("false",), ("true",))


def _read_boxed_numbers(positions: NDArray[np.float64], distinct: NDArray[Any]) -> Cells:
    """Python's integers and decimals, in which databases hand over long ids."""
    cells = _unless_empty("number", look_up(distinct, positions))
    if cells.largest > 2**53 and all(_is_exactly_whole(value) for value in distinct):
        wholes = np.array([int(value) for value in distinct])
        if wholes.dtype.kind not in "iu":  # Too long for 64 bits.
            return Cells("text", positions, np.array(list(map(as_text, distinct)), dtype=object))
        return replace(cells, exact=wholes[positions[~np.isnan(positions)].astype(np.intp)])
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
