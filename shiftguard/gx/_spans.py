"""The rows of an asset between two days, cut as GX cuts its yearly, monthly and daily batches.

A span is cut by the same date parts as a batch, so the two never share a row, whatever time zone
the database answers in.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from dateutil.relativedelta import relativedelta

from shiftguard._core.durations import DAY, parse_every
from shiftguard._core.errors import InputError

DATE_PARTS = ("year", "month", "day")


@dataclass(frozen=True)
class Span:
    """The days from `start` up to, but not including, `end`."""

    start: date
    end: date

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Span | None:
        """The year, month or day that batch parameters name. None if they name no date."""
        if not (named := named_parts(parameters)):
            return None
        if named != DATE_PARTS[: len(named)]:
            missing = next(part for part in DATE_PARTS if part not in named)
            raise InputError(f"The batch parameters name a {named[-1]} but no {missing}. Add it.")
        try:
            start = date(*(int(parameters[part]) if part in named else 1 for part in DATE_PARTS))
            length: dict[str, Any] = {f"{named[-1]}s": 1}
            return cls(start, start + relativedelta(**length))
        except (TypeError, ValueError) as error:
            raise InputError(f"The batch parameters name no date: {error}.") from None

    def window_before(self, window: str) -> Span:
        try:
            return Span(self.start - window_length(window), self.start)
        except (OverflowError, ValueError):  # It reaches back before any calendar.
            return Span(date.min, self.start)

    def overlaps(self, other: Span | None) -> bool:
        return other is not None and self.start < other.end and other.start < self.end

    def condition(self, part_of_column: Callable[[str], Any]) -> Any:
        """For SQL or Spark, given how each takes the year, the month or the day of its column."""
        year, month, day = map(part_of_column, DATE_PARTS)
        number = year * 10_000 + month * 100 + day  # Such as 20250301.
        return (number >= int(f"{self.start:%Y%m%d}")) & (number < int(f"{self.end:%Y%m%d}"))


def named_parts(parameters: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(part for part in DATE_PARTS if parameters.get(part) is not None)


def missing_parts(parameters: Mapping[str, Any], definition: Any) -> list[str]:
    """What a partly named date lacks. GX fills that in with the latest that it finds."""
    named = named_parts(parameters)
    needed = definition.data_asset.get_batch_parameters_keys(definition.partitioner)
    if not named or parameters.get("path"):
        return []
    return [part for part in DATE_PARTS if part in needed and part not in named]


def window_length(window: object) -> relativedelta:
    try:
        count, unit = parse_every(window)
    except InputError:
        count, unit = 0, "rows"
    if unit == "rows" or (unit == "s" and count % DAY):
        raise InputError(
            f"window={window!r} must be whole days, weeks, months or years, such as '30D', '52W', "
            "'6M' or '1Y'."
        )
    if unit == "M":
        return relativedelta(months=count)
    return relativedelta(days=7 * count if unit == "W" else count // int(DAY))


def dated_batches(definition: Any) -> list[tuple[Span, dict[str, Any]]]:
    """Each batch's span and the parameters that fetch it, oldest first."""
    found = []
    for each in definition.get_batch_identifiers_list():
        if span := Span.of(each):  # Rows with no date form a batch of their own.
            # A file goes by its path: GX versions disagree on whether its dates are text.
            names = ("path",) if "path" in each and not date_column(definition) else DATE_PARTS
            found.append((span, {name: each[name] for name in names if name in each}))
    return sorted(found, key=lambda batch: batch[0].start)


def date_column(definition: Any) -> str | None:
    """Of a batch definition or request. None where batches are files, with dates in their names."""
    return getattr(definition.partitioner, "column_name", None)
