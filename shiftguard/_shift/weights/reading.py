"""Name and read the columns of a further table as the reference's were.

The table is assumed to hold the same columns, but may be of another format or spell them otherwise.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import pandas as pd

from shiftguard._core.errors import InputError
from shiftguard._core.phrases import quoted
from shiftguard._sources.base import Source
from shiftguard._sources.spark import SparkSource
from shiftguard._table.kinds.base import Kind
from shiftguard._table.kinds.category import Category
from shiftguard._table.kinds.number import Number
from shiftguard._table.reading.matching import settle
from shiftguard._table.reading.names import respelled
from shiftguard._table.reading.side import Side
from shiftguard._table.reading.spark_side import SparkSide
from shiftguard._table.values.spellings import NULL_WORDS, Reading


def read_like_reference(
    source: Source,
    names: Collection[str],
    readings: Mapping[str, Reading],
    kinds: Mapping[str, Kind],
) -> Side:
    """The table with those of `names` that it has. `readings` and `kinds` are the reference's."""
    side = (SparkSide if isinstance(source, SparkSource) else Side)(source, 0)
    levels = [level for level in side.head.index.names if isinstance(level, str)]
    has_empty_rows = source.is_untyped and len(side.columns) > 1
    stored = [*side.columns, *levels]
    spelling = respelled(stored, names)
    side.recipe.columns = {name: spelling.get(name, name) for name in stored}
    side.keep(names)
    settle(side)
    side.recipe.drops_empty_rows = has_empty_rows
    own = side.recipe.readings
    for name in side.columns:
        known = readings.get(name) or _implied_reading(kinds.get(name), source.is_untyped)
        # A file shows best how its own numbers are spelt. Only the reference knows what is text.
        if known and not (known.spelling and name in own and own[name].spelling):
            own[name] = _DemandedReading(known.spelling, known.null_words, known.signs)
    return side


class _DemandedReading(Reading):
    """The reference's reading, which nothing has checked against this table."""

    def __call__(self, column: pd.Series) -> pd.Series:
        try:
            return super().__call__(column)
        except ValueError:
            raise InputError(
                f"{quoted(column.name)} holds text that cannot be read as the reference's values "
                "were. Mend those cells, or make them null."
            ) from None


def _implied_reading(kind: Kind | None, is_untyped: bool) -> Reading | None:
    """For a column that the reference held in its proper type."""
    if isinstance(kind, Number) and not (kind.is_boolean or kind.is_written):
        return Reading("point")
    if is_untyped and isinstance(kind, Category) and not kind.is_numeric:
        return Reading(None, NULL_WORDS.difference(kind.labels))
    return None
