"""Recognise dates and turn them into timestamps, whether typed, written out or held as numbers.

A written time with no zone is taken to be in UTC. Whether the day or the month comes first is
decided for a whole column, never for one cell.
"""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import cell, quoted

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?
    (?: \d{{4}}([-/.])\d\d?\1\d\d? | \d\d?([-/])\d\d?\2\d\d(?:\d\d)? | \d\d?\.\d\d?\.\d{{4}}
      | \d\d\.\d\d\.\d\d | \d\d?[-\ ]{_MONTH}[-\ ,]+\d\d(?:\d\d)? | {_MONTH}\ \d\d?,?\ \d{{4}}
      | (?:19|20)\d\d-(?:0[1-9]|1[0-2]) )
    (?:[T\ ,]+\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_A_YEAR = r"(?=.*\b(?:19|20)\d\d(?:\b|[wq]))"
#: Weeks, quarters and months that name no day, in lower case: with the year first, and last.
_YEAR_FIRST = re.compile(
    rf"""{_NAMES_A_YEAR} (?P<year>\d{{4}}) [-/\ ]?
    (?: w(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))? | q(?P<quarter>[1-4]) | (?P<month>{_MONTH})
      | (?<=/)(?P<number>\d\d) )""",
    re.VERBOSE,
)
_YEAR_LAST = re.compile(
    rf"""{_NAMES_A_YEAR}
    (?: w(?P<week>\d\d?) | q(?P<quarter>[1-4]) | (?P<month>{_MONTH}) | (?P<number>\d\d)(?=/) )
    [-/,\ ]+ (?P<year>\d{{4}})""",
    re.VERBOSE,
)
_LONGEST_PERIOD = len("September, 2024")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
#: How a date begins whose form does not say whether the day or the month comes first.
DAY_OR_MONTH_FIRST = r"(\d\d?)[./-](\d\d?)[./-]"
#: The two ways to read such a date, by whether the day comes first.
DAY_ORDERS = ("month first", "day first")
_EPOCH_SECONDS = (6.3e8, 4.1e9)  # 1990 to 2099
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
#: The unit of numbers such as 20240131.
DIGITS = "YYYYMMDD"
#: That of numbers which are no dates.
_NO_UNIT = "none"
#: Excel counts days since 1900. These are its numbers for 1980 and 2060.
_EXCEL_DAYS = (29_221, 58_440)
DATE_UNITS = (DIGITS, *TICKS_PER_SECOND)
#: In seconds.
YEAR = 365.25 * 86_400
#: Numbers are still dates if a few rows hold others, or if the others are only a few
#: placeholders, such as 0 and 99991231.
_STRAY_SHARE, _PLACEHOLDERS = 0.02, 3


def spells_dates(labels: NDArray[np.object_]) -> bool:
    """Whether most of these strings are dates, judged by 50 of them."""
    sample = [label[:60].strip() for label in labels[:: len(labels) // 50 + 1]]
    dates = sum(bool(_DATE.fullmatch(label) or _period_start(label)) for label in sample)
    return dates > 0.8 * len(sample)


def date_unit(numbers: Floats) -> str | None:
    """How these rows' numbers are dates, but for strays: as `DIGITS`, or in a unit since 1970."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) == 0 or numbers.max() < 19000101:
        return None
    for unit in DATE_UNITS:
        strays = numbers[~are_dates(numbers, unit)]
        if len(strays) <= _STRAY_SHARE * len(numbers):
            return unit
        if len(strays) < len(numbers) / 2 and len(pd.unique(strays)) <= _PLACEHOLDERS:
            return unit
    return None


def are_dates(numbers: Floats, unit: str) -> Mask:
    if unit != DIGITS:
        seconds = numbers / TICKS_PER_SECOND.get(unit, np.nan)
        return (seconds >= _EPOCH_SECONDS[0]) & (seconds <= _EPOCH_SECONDS[1])
    digits = np.where((numbers >= 19000101) & (numbers <= 21001231), numbers, 0)
    day, month = digits % 100, digits // 100 % 100
    return (day % 1 == 0) & (day >= 1) & (day <= 31) & (month >= 1) & (month <= 12)


@dataclass(frozen=True)
class TimeFormat:
    """How a column's numbers or text stand for times. It reads every part of the column alike."""

    #: For numbers. None for text.
    unit: str | None = None
    day_first: bool = False

    @classmethod
    def of(cls, column: pd.Series) -> TimeFormat:
        """Raises InputError unless the column holds dates that can be read in one way only."""
        found = cls._guess(column)
        if column.count() and found.read(column).isna().all():
            raise _no_date(column.dropna())
        return found

    @classmethod
    def _guess(cls, column: pd.Series) -> TimeFormat:
        codes, values = _distinct(column)
        if values.dtype.kind == "M" or values.empty:
            return cls()
        numbers = _as_numbers(values).to_numpy(np.float64, na_value=np.nan)
        if np.isnan(numbers).mean() <= 0.5:
            return cls(date_unit(numbers[codes[codes >= 0]]) or _NO_UNIT)
        day_first = is_day_first(_stripped(values))
        if day_first is None:
            raise InputError(
                f"The dates in {quoted(column.name)} do not show whether the day or the month "
                "comes first. Write them as 2024-01-31."
            )
        return cls(day_first=day_first)

    def read(self, column: pd.Series) -> pd.Series:
        """Timestamps, and NaT for a cell that is no date. Written ones are taken to UTC."""
        if column.dtype.name.startswith("datetime"):
            return column
        codes, values = _distinct(column)
        if values.dtype.kind != "M" and self.unit is not None:
            values = _dates_among(_as_numbers(values), self.unit)
        elif values.dtype.kind != "M":
            values = parse_dates(_stripped(values), day_first=self.day_first)
        return values.reindex(codes).set_axis(column.index)


def format_examples(column: pd.Series) -> pd.Series:
    """A few of a column's cells, which show `TimeFormat.of` all that the whole column would."""
    cells = column.dropna().reset_index(drop=True)
    spread = cells.iloc[:: len(cells) // 1000 + 1]
    if cells.dtype.kind in "Miuf":
        return spread
    distinct = cells.drop_duplicates()
    leading = _stripped(distinct).str.slice(0, 6)
    shows_order = leading.str.match(DAY_OR_MONTH_FIRST) & ~leading.duplicated()
    return pd.concat([spread, distinct[shows_order]], ignore_index=True)


def to_timestamps(column: pd.Series) -> pd.Series:
    """The column as timestamps, or as numbers if it holds numbers that are not dates.

    Typed times keep their zone, and written ones are taken to UTC. A blank is no time, and nor is
    a placeholder among dates held as numbers.

    Raises:
        InputError: Some text is not a date, or the dates could be read in two ways.
    """
    if column.dtype.name.startswith("datetime"):
        return column
    found = TimeFormat._guess(column)
    times = _as_numbers(column) if found.unit == _NO_UNIT else found.read(column)
    unread = column[times.isna().to_numpy()].dropna()
    words = unread[_stripped(unread) != ""]
    words = words if found.unit is None else words[_as_numbers(words).isna()]
    if len(words):
        raise _no_date(words)
    return times


def in_iso_form(column: pd.Series, *, day_first: bool) -> pd.Series:
    """Text with dates such as 03/05/2024 rewritten. Other cells stay, for the checks to find."""
    codes, distinct = pd.factorize(column)
    cells = pd.Series(np.asarray(distinct, dtype=object), dtype=object)
    dates = parse_dates(cells[cells.str.match(DAY_OR_MONTH_FIRST)], day_first=day_first).dropna()
    iso = np.datetime_as_string(dates.dt.tz_localize(None).to_numpy(), unit="auto")
    cells[dates.index] = iso.astype(object)
    return cells.reindex(codes).set_axis(column.index)


def excel_hint(column: pd.Series) -> str:
    """A sentence for an error, if the numbers may be Excel's dates. They may also be any count."""
    if not _as_numbers(column.dropna()).between(*_EXCEL_DAYS).all():
        return ""
    return (
        " These look like Excel's serial numbers for dates: format the cells as dates, or use "
        "pandas.to_datetime(column, unit='D', origin='1899-12-30')."
    )


def _no_date(cells: pd.Series) -> InputError:
    return InputError(
        f"{quoted(cells.name)} holds {cell(cells.iloc[0])}, which is not a date. Write its dates "
        f"as 2024-01-31.{excel_hint(cells)}"
    )


def read_times(column: pd.Series, like: pd.Series | None = None) -> tuple[Array, bool]:
    """The column as numbers, and whether they are timestamps, in seconds since 1970.

    `like` holds more of the same column. One day's dates may not show whether the day comes first.
    """
    if like is not None and column.dtype.kind == like.dtype.kind == "O":
        both = pd.concat([like.drop_duplicates(), column], ignore_index=True)
        times, are_timestamps = read_times(both)
        return times[len(both) - len(column) :], are_timestamps
    stamps = to_timestamps(column)
    if stamps.dtype.kind != "M":
        numbers = stamps.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan), False
    moments = pd.DatetimeIndex(pd.to_datetime(stamps, utc=True)).as_unit("us")
    return np.where(moments.isna(), np.nan, moments.asi8 / 1e6), True


def _distinct(column: pd.Series) -> tuple[Places, pd.Series]:
    """Each row's place among the distinct values, or -1 for a null, and those values."""
    codes, distinct = pd.factorize(column)
    if isinstance(column.dtype, np.dtype | pd.StringDtype) and column.dtype != object:
        return codes, pd.Series(distinct, name=column.name)
    # By way of a list, categories and Arrow's types become the plain ones.
    values = pd.Series(list(distinct), name=column.name)
    return codes, values.dt.start_time if isinstance(values.dtype, pd.PeriodDtype) else values


def _stripped(values: pd.Series) -> pd.Series:
    return values.astype(str).str.strip()


def _as_numbers(values: pd.Series) -> pd.Series:
    """NaN for text that is not a number."""
    if values.dtype.kind in "iuf":
        return values
    text = _stripped(values)
    return pd.to_numeric(text.where(text != ""), errors="coerce")


def _dates_among(numbers: pd.Series, unit: str) -> pd.Series:
    """NaT for a number that is no date in this unit."""
    dates = numbers[are_dates(numbers.to_numpy(np.float64, na_value=np.nan), unit)]
    if unit in TICKS_PER_SECOND:
        return pd.to_datetime(dates, unit=unit).reindex(numbers.index)
    digits = dates.astype("int64").astype(str)
    return pd.to_datetime(digits, format="%Y%m%d", errors="coerce").reindex(numbers.index)


def seconds_of(values: Array, unit: str | None) -> Floats:
    """Typed or written times, or numbers in `unit`, as seconds since 1970. NaN is no date."""
    if unit in TICKS_PER_SECOND:
        return values / TICKS_PER_SECOND[unit]
    if values.dtype.kind != "M":
        cells = pd.Series(values)
        times = parse_dates(cells) if unit is None else _dates_among(cells, unit)
        values = times.dt.tz_localize(None).to_numpy()
    return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def parse_dates(text: pd.Series, *, day_first: bool | None = None) -> pd.Series:
    """Written dates in UTC, and NaT for other text. By default the cells show the order."""

    def parse(cells: pd.Series, **how: Any) -> pd.Series:
        return pd.to_datetime(cells, utc=True, errors="coerce", **how).dt.as_unit("us")

    # Arrow reads clean ISO dates ten times as fast as pandas, but nothing else.
    for zone in (None, "UTC"):
        with suppress(ValueError, TypeError, NotImplementedError):
            pa.array(text.iloc[:1]).cast(pa.timestamp("us", zone))
            moments = np.asarray(pa.array(text).cast(pa.timestamp("us", zone)))
            return pd.Series(moments, text.index, name=text.name).dt.tz_localize("UTC")
    dates = parse(text, format="ISO8601")
    if not dates.hasnans:
        return dates
    rest = text[dates.isna()].dropna()
    starts = rest[rest.str.len() <= _LONGEST_PERIOD].map(_period_start).dropna()
    dates = dates.fillna(parse(starts, format="ISO8601"))
    rest = rest[rest.str.contains(r"\d\D+\d") & dates[rest.index].isna()]
    if rest.empty:
        return dates
    day_first = bool(is_day_first(rest) if day_first is None else day_first)
    with warnings.catch_warnings(action="ignore"):
        # The first cell's format for all is a hundred times quicker than a guess for each.
        dates = dates.fillna(parse(rest, dayfirst=day_first))
        rest = rest[dates[rest.index].isna()]
        return dates.fillna(parse(rest, format="mixed", dayfirst=day_first))


def _period_start(label: str) -> str | None:
    """The first day of a week, a quarter or a month, such as 2024-W10, Q1 2024 or Mar 2024."""
    match = _YEAR_FIRST.fullmatch(label.lower()) or _YEAR_LAST.fullmatch(label.lower())
    if match is None:
        return None
    found = match.groupdict()
    year = int(match["year"])
    with suppress(ValueError):  # No such week or month.
        if found["week"]:
            weekday = int(found.get("weekday") or 1)
            return str(date.fromisocalendar(year, int(found["week"]), weekday))
        if found["quarter"]:
            month = 3 * int(found["quarter"]) - 2
        elif found["month"]:
            begun = [name.startswith(found["month"].rstrip(".")) for name in _MONTHS]
            month = begun.index(True) + 1
        else:
            month = int(found["number"])
        return str(date(year, month, 1))
    return None


def is_day_first(text: pd.Series) -> bool | None:
    """None where the order matters, and the dates show neither order or both."""
    parts = _leading_numbers(text)
    day_first, month_first = (parts > 12).any()
    order_matters = (parts[0] != parts[1]).any()
    return None if day_first == month_first and order_matters else bool(day_first)


def shows_an_order(text: pd.Series) -> bool:
    return bool((_leading_numbers(text) > 12).any(axis=None))


def _leading_numbers(text: pd.Series) -> pd.DataFrame:
    leading = pd.Series(text.str.slice(0, 6).unique(), dtype=object)
    return leading.str.extract(f"^{DAY_OR_MONTH_FIRST}").dropna().astype(int)
