"""The ways in which text spells numbers, booleans, times and vectors, and which a column fits.

A spelling counts only if it fits every cell, so that the order of rows never decides a type.
The CSV readers of Arrow and pandas cannot promise that: they infer a type from one block of rows.
So Arrow does each conversion, and this module only chooses among them.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from shiftguard._sources.amounts import read_amounts
from shiftguard._table.values.dates import DAY_ORDERS, in_iso_form

#: Nulls among numbers. Among text they may be values: Namibia is NA.
NULL_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N"}
)


def _whole(text: pa.Array) -> pa.Array:
    return text.cast(pa.int64())


def numbers_among(text: pa.Array, spelling: str, signs: str) -> pa.Array:
    """The numbers that are bare or have one of these signs. Any other cell becomes null."""
    numbers, units = read_amounts(text, spelling)
    return pc.if_else(pc.is_in(units, pa.array(["", signs, *signs])), numbers, None)


def _number(text: pa.Array, spelling: str) -> pa.Array:
    if spelling == "point" and (plain := _attempt(lambda cells: cells.cast(pa.float64()), text)):
        return plain
    # 4K may be a label. Whether it is takes the whole column to tell: see `stray_words`.
    numbers = numbers_among(text, spelling, "")
    has_words = numbers.null_count > text.null_count
    if has_words or pc.match_substring_regex(text, "[kKMBn]$").true_count:
        raise pa.ArrowInvalid("not a number")
    return numbers


def _boolean(text: pa.Array, false: str, true: str) -> pa.Array:
    found = pc.index_in(pc.ascii_lower(text), pa.array([false, true], text.type))
    if found.null_count > text.null_count:
        raise pa.ArrowInvalid("not a boolean")
    return found.cast(pa.bool_())


def _duration(text: pa.Array) -> pa.Array:
    """As pandas writes one. A bare 12:30:00 is more often a time of day."""
    if not pc.all(pc.match_substring_regex(text, r"^-?\d{1,5} days( \+?[\d:.]+)?$")).as_py():
        raise pa.ArrowInvalid("not a duration")
    return pa.array(pd.to_timedelta(text.to_pandas()))


def _vector(text: pa.Array) -> pa.Array:
    """[1, 2] as JSON and pgvector write it, {1,2} as PostgreSQL does, [1 2] as NumPy does."""
    if not pc.all(pc.is_in(pc.utf8_slice_codeunits(text.drop_null(), 0, 1), _OPENERS)).as_py():
        raise pa.ArrowInvalid("not a vector")
    inside = pc.replace_substring(pc.ascii_trim(text, "[]{} \n"), ",", " ")
    return pc.ascii_split_whitespace(inside).cast(pa.list_(pa.float32()))


_OPENERS = pa.array(["[", "{"])

#: In order of preference.
SPELLINGS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "whole": _whole,
    "point": partial(_number, spelling="point"),
    "comma": partial(_number, spelling="comma"),
    "boolean": partial(_boolean, false="false", true="true"),
    "letter": partial(_boolean, false="f", true="t"),
    "time": lambda text: text.cast(pa.timestamp("us")),
    "zoned time": lambda text: text.cast(pa.timestamp("us", "UTC")),
    "duration": _duration,
    "vector": _vector,
}
NUMBERS = frozenset({"whole", "point", "comma"})


@dataclass(frozen=True)
class Contents:
    """What some rows of one column hold. `a | b` is what the rows of both hold."""

    #: "text", or pandas' names for the types of cells that are not text.
    types: frozenset[str] = frozenset()
    spellings: frozenset[str] = frozenset(SPELLINGS)
    null_words: frozenset[str] = frozenset()
    #: Some whole number has a leading zero, as codes do.
    is_padded: bool = False
    #: A cell such as 1,234, whose value depends on the decimal mark.
    ambiguous: str | None = None

    @property
    def is_text(self) -> bool:
        return self.types == {"text"}

    def __or__(self, other: Contents) -> Contents:
        return Contents(
            self.types | other.types,
            self.spellings & other.spellings,
            self.null_words | other.null_words,
            self.is_padded or other.is_padded,
            self.ambiguous or other.ambiguous,
        )


def inspect(column: pd.Series) -> Contents:
    text = arrow_text(column)
    if text is None:
        present = column.dropna()
        return Contents(frozenset([infer_dtype(present)] if len(present) else []))
    text = _trimmed(text).drop_null()
    is_null = pc.is_in(text, pa.array(NULL_WORDS))
    null_words = frozenset(text.filter(is_null).unique().to_pylist())
    text = text.filter(pc.invert(is_null)) if null_words else text
    if len(text) == 0:
        return Contents(null_words=null_words)
    if _attempt(_whole, text):
        zero_first = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
        return Contents(frozenset({"text"}), NUMBERS, null_words, pc.any(zero_first).as_py())
    parsed = {name: _attempt(SPELLINGS[name], text) for name in ("point", "comma")}
    if not any(parsed.values()):
        parsed |= {name: _attempt(SPELLINGS[name], text) for name in SPELLINGS.keys() - NUMBERS}
    ambiguous = None
    if parsed["point"] and parsed["comma"]:
        differing = text.filter(pc.not_equal(parsed["point"], parsed["comma"]))
        ambiguous = pc.min(differing).as_py()
    fitting = frozenset(name for name, values in parsed.items() if values)
    return Contents(frozenset({"text"}), fitting, null_words, False, ambiguous)


@dataclass(frozen=True)
class Reading:
    """How one column's text is read: in a spelling, or as text if that is None.

    With one of `DAY_ORDERS` it stays text, in which dates such as 03/05/2024 become ISO dates.
    """

    spelling: str | None
    null_words: frozenset[str] = NULL_WORDS
    #: For numbers with words among them, which are read as nulls: the signs, such as $, to drop.
    signs: str | None = None

    def __call__(self, column: pd.Series) -> pd.Series:
        takes_any_cell = self.signs is not None or self.spelling in DAY_ORDERS
        text = written(column) if takes_any_cell else arrow_text(column)
        if text is None:
            return column
        text = _trimmed(text)
        is_null = pc.is_in(text, pa.array(self.null_words, pa.string()))
        if is_null.true_count:
            text = pc.if_else(is_null, None, text)
        if self.spelling in DAY_ORDERS:
            cells = text.to_pandas().set_axis(column.index)
            return in_iso_form(cells, day_first=self.spelling == DAY_ORDERS[True])
        if self.spelling is None:
            values = _composed(text)
        elif self.signs is not None:
            values = numbers_among(text, self.spelling, self.signs)
        elif text.null_count == len(text):
            values = text.cast(pa.float64())
        else:
            values = SPELLINGS[self.spelling](text)
        return values.to_pandas().set_axis(column.index)


def arrow_text(column: pd.Series) -> pa.Array | None:
    """The column as Arrow strings, or None if it holds anything else."""
    cells = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if infer_dtype(cells, skipna=True) != "string" and column.dtype != pd.ArrowDtype(pa.string()):
        return None
    text = pa.array(column, from_pandas=True).cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def written(column: pd.Series) -> pa.Array | None:
    """As `arrow_text`, and for objects that mix numbers and text, as text too."""
    if column.dtype == object and infer_dtype(column) in ("mixed", "mixed-integer"):
        column = column.map(str, na_action="ignore")
    return arrow_text(column)


def _trimmed(text: pa.Array) -> pa.Array:
    # After a separator and a space, a parser takes quotes as part of the value.
    if pc.starts_with(text, ' "').true_count:
        text = pc.replace_substring_regex(text, '^ "(.*)"$', r"\1")
    return pc.utf8_trim_whitespace(text)


def _composed(text: pa.Array) -> pa.Array:
    """One code for each accented letter, and plain spaces for no-break ones."""
    if not pc.string_is_ascii(text).false_count:
        return text
    coded = text.dictionary_encode()
    labels = [unicodedata.normalize("NFC", label) for label in coded.dictionary.to_pylist()]
    return pc.replace_substring(pa.array(labels, text.type), "\u00a0", " ").take(coded.indices)


def _attempt(parse: Callable[[pa.Array], pa.Array], text: pa.Array) -> pa.Array | None:
    try:
        parse(text.slice(0, 8).drop_null() or text)  # Arrow is slow to fail on a long array.
        return parse(text)
    except ValueError:
        return None
