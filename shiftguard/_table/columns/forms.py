"""Check the form of a column whose values are expected to be new: ids, row numbers and times.

Each check counts the rows with some flaw on both sides, and objects only to a clear rise. So
fresh ids and later or earlier dates pass, and so does a flaw that the reference always had.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from shiftguard._core.arrays import Array, Floats, Mask, Places
from shiftguard._core.phrases import number, percent, quoted
from shiftguard._table.columns.identifiers import Marker
from shiftguard._table.kinds.number import in_other_units
from shiftguard._table.values.cells import Cells, as_text
from shiftguard._table.values.dates import YEAR, seconds_of

#: A flaw must spread to this share of the rows, beyond three times its share of the reference.
#: It is well under the 5% at which a sentinel should block.
_LEAST_RISE = 0.02
#: Small enough that the checks of a hundred columns raise one false alarm in a hundred.
_CHANCE = 1e-4
#: A pattern that fewer of the reference's rows have is unusual.
_USUAL_SHARE = 0.01
#: Times may precede the reference, or follow both it and today, by this many years.
_YEARS_BACK, _YEARS_AHEAD = 15, 5
#: Between tenfold, which a young counter can grow, and the hundredfold that no id does.
_GROWTH = 30
#: Where a time usually has this many rows, under one in a hundred has none by chance.
_ROWS_PER_PERIOD = 5
#: All that is not ASCII counts as a letter: a class of every letter takes RE2 4 ms to compile.
_LETTERS_AND_DIGITS = r"(?:[[:alnum:]]|[^[:ascii:]])+"


@dataclass(frozen=True, eq=False)
class Tally:
    """One side's distinct values, nulls apart, and the rows that each has."""

    values: Array
    counts: Places

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def quantiles(self, *levels: float) -> Floats:
        """Of values that are sorted."""
        places = np.searchsorted(self.counts.cumsum(), np.array(levels) * self.rows)
        return self.values[places].astype(np.float64)


Tallies = tuple[Tally, Tally]


def tally(sides: tuple[Cells, Cells]) -> Tallies:
    # A null costs a side its exact integers, and the other must then be as coarse.
    is_exact = all(side.exact is not None for side in sides)

    def of(side: Cells) -> Tally:
        if len(side.labels):
            return Tally(side.labels, side.label_counts)
        if side.exact is not None and (is_exact or side.holds == "time"):
            return Tally(*np.unique(side.exact, return_counts=True))
        return Tally(*np.unique(side.values[~side.nulls], return_counts=True))

    return of(sides[0]), of(sides[1])


def _has_risen(before: float, reference_rows: int, after: int, incoming_rows: int) -> bool:
    """Whether `after` flawed rows are far more than `before`, and not by chance."""
    if after < max(3, (_LEAST_RISE + 3 * before / max(reference_rows, 1)) * incoming_rows):
        return False
    batch_share = incoming_rows / (reference_rows + incoming_rows)
    return bool(bdtrc(after - 1, after + round(before), batch_share) < _CHANCE)


def flaws(sides: Tallies, marker: Marker, *, are_periods: bool) -> Iterator[str]:
    """What is wrong with the batch's values, the plainest flaw first.

    With `are_periods`, a whole batch may rightly share one value.
    """
    if marker.is_time:
        yield from _time_flaws(sides, marker.unit)
    elif sides[0].values.dtype != object:
        yield from _number_flaws(sides, are_periods=are_periods)
    else:
        yield from _text_flaws(sides)
        if not are_periods:
            yield from pile(sides)


def _time_flaws(written: Tallies, unit: str | None) -> Iterator[str]:
    """`unit` is that of times held as numbers."""
    ours, theirs = (seconds_of(side.values, unit) for side in written)
    yield from _spread(written, (np.isnan(ours), np.isnan(theirs)), "values that are not dates")
    reference, incoming = _sorted(ours, written[0].counts), _sorted(theirs, written[1].counts)
    if reference.rows == 0 or incoming.rows == 0:
        return
    earliest, latest = reference.quantiles(0.02, 0.98)
    earliest -= _YEARS_BACK * YEAR
    latest = max(latest, time.time()) + _YEARS_AHEAD * YEAR
    yield from _spread(written, (ours < earliest, theirs < earliest), "dates from long before")
    yield from _spread(written, (ours > latest, theirs > latest), "dates far in the future")
    if not _are_periods(reference, incoming):
        yield from pile(written)


def _number_flaws(sides: Tallies, *, are_periods: bool) -> Iterator[str]:
    reference, incoming = sides
    for what, test in (
        ("fractions or infinities", lambda values: np.isinf(values) | (np.rint(values) != values)),
        ("negative numbers", lambda values: values < 0),
    ):
        yield from _spread(sides, (test(reference.values), test(incoming.values)), what)
    if not ((are_periods and _are_periods(*sides)) or _is_next_load(*sides)):
        yield from pile(sides)
    factor = _growth(reference, incoming)
    if factor:
        size = f"{number(factor, 2)} times" if factor > 1 else f"1/{number(1 / factor, 2)} of"
        yield f"holds numbers about {size} the reference's, which new ids would not be"


def _text_flaws(sides: Tallies) -> Iterator[str]:
    """Blanks, and lengths or patterns that the reference hardly has."""
    texts = [pa.array(side.values, pa.string()) for side in sides]
    ours, theirs = (pc.utf8_length(pc.utf8_trim_whitespace(text)).to_numpy() for text in texts)
    yield from _spread(sides, (ours == 0, theirs == 0), "blanks")
    shortest, longest = _sorted(ours, sides[0].counts).quantiles(0.001, 0.999)
    # A counter gains digits, so the length may grow by more than it may shrink.
    shortest = min(shortest - 3, 0.75 * shortest)
    longest = max(longest + 4, 1.5 * longest)
    yield from _spread(sides, (ours < shortest, theirs < shortest), "far shorter values")
    yield from _spread(sides, (ours > longest, theirs > longest), "far longer values")
    yield from _new_patterns(sides, [_patterns(text) for text in texts])


def other_units(sides: Tallies, unit: str) -> Iterator[str]:
    """Such amounts count as nulls, but a rise of nulls would not tell a reader what happened."""
    ours, theirs = (in_other_units(side.values, unit) for side in sides)
    return _spread(sides, (ours, theirs), "another unit")


def pile(sides: Tallies) -> Iterator[str]:
    """One value with many more rows than any has in the reference, by count and by share."""
    reference, incoming = sides
    before, after = int(reference.counts.max()), int(incoming.counts.max())
    if after >= max(10, 3 * before) and _has_risen(before, reference.rows, after, incoming.rows):
        value = _shown(incoming.values[incoming.counts == after].min())
        yield (
            f"is {value} in {percent(after / incoming.rows)} of the incoming rows, where the "
            f"reference's commonest value is in {percent(before / reference.rows)}"
        )


def repeats(sides: Tallies, distinct_rows: Callable[[], int]) -> Iterator[str]:
    """Ids that were unique, and that different rows now share. Copies of a row do not count."""
    reference, incoming = sides
    # The share of chance repeats grows with the number of rows.
    before = (reference.rows - len(reference.values) + 1) * max(1, incoming.rows / reference.rows)

    def are_many(rows: int) -> bool:
        after = rows - len(incoming.values)
        return after > rows / 20 and _has_risen(before, reference.rows, after, rows)

    if before < reference.rows / 50 and are_many(incoming.rows) and are_many(distinct_rows()):
        yield (
            f"has only {len(incoming.values):,} different values in {incoming.rows:,} incoming "
            "rows, though it hardly repeats in the reference"
        )


def _spread(sides: Tallies, flawed: tuple[Mask, Mask], what: str) -> Iterator[str]:
    reference, incoming = sides
    before, after = int(reference.counts[flawed[0]].sum()), int(incoming.counts[flawed[1]].sum())
    if _has_risen(before, reference.rows, after, incoming.rows):
        commonest = flawed[1] & (incoming.counts == incoming.counts[flawed[1]].max())
        example = _shown(incoming.values[commonest].min())
        such_as = "" if what == "blanks" else f" such as {example},"
        yield (
            f"holds {what} in {percent(after / incoming.rows)} of the incoming rows,{such_as} "
            f"against {percent(before / reference.rows)} of the reference's"
        )


def _new_patterns(sides: Tallies, patterns: list[pa.Array]) -> Iterator[str]:
    coded = pa.concat_arrays(patterns).dictionary_encode()
    ours, theirs = np.split(coded.indices.to_numpy(), [len(patterns[0])])
    shares = np.bincount(ours, sides[0].counts, len(coded.dictionary)) / sides[0].rows
    is_unusual = shares < _USUAL_SHARE
    # Where the pattern of most rows has vanished, it is no comfort that the others were known.
    if shares.max() > 2 / 3 and shares.argmax() not in theirs:
        is_unusual = shares < shares.max()
    yield from _spread(sides, (is_unusual[ours], is_unusual[theirs]), "another pattern")


def _patterns(text: pa.Array) -> pa.Array:
    """Each value's punctuation and case: both AB-12 and C-7 are "x-x" in capitals."""
    skeletons = pc.replace_substring_regex(text, _LETTERS_AND_DIGITS, "x")
    has_lower = pc.not_equal(text, pc.utf8_upper(text)).cast("string")
    has_upper = pc.not_equal(text, pc.utf8_lower(text)).cast("string")
    return pc.binary_join_element_wise(skeletons, has_lower, has_upper, " ")


def _sorted(values: Array, counts: Places) -> Tally:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    return Tally(values[order], counts[order])


def _are_periods(reference: Tally, incoming: Tally) -> bool:
    """Whether rows share their times, as with days, and the batch is just a few such periods."""
    if len(reference.values) > 0.95 * reference.rows:
        return False
    commonest = incoming.values[incoming.counts.argmax()]
    is_even = len(incoming.counts) > 1 and incoming.counts.max() < 10 * np.median(incoming.counts)
    is_inside = reference.values[0] <= commonest < reference.values[-1]
    return bool(is_even or not is_inside or _fills_a_gap(reference, incoming))


def _fills_a_gap(reference: Tally, incoming: Tally) -> bool:
    """Whether the batch is one period that the reference lacks, as when a day is backfilled."""
    is_dense = np.median(reference.counts) >= _ROWS_PER_PERIOD
    return bool(
        len(incoming.values) == 1 and is_dense and incoming.values[0] not in reference.values
    )


def _is_next_load(reference: Tally, incoming: Tally) -> bool:
    """Whether each id stands for many rows, as a load's does, and the batch holds only new ones."""
    is_shared = reference.rows >= 10 * len(reference.values)
    return bool(is_shared and incoming.values[0] > reference.values[-1])


def _growth(reference: Tally, incoming: Tally) -> float | None:
    """The factor by which the numbers and their spread both changed. Fresh ids only move."""
    before, after = (side.quantiles(0.25, 0.5, 0.75) for side in (reference, incoming))
    with np.errstate(all="ignore"):
        level = abs(after[1] / before[1])
        spread = np.ptp(after) / np.ptp(before)
        # A counter's spread grows with its rows, and its steps do not.
        step = np.median(np.diff(incoming.values[:1000])) if len(incoming.values) > 1 else 1
    if not np.isfinite([level, spread]).all() or level == 0:
        return None
    if min(level, spread) > _GROWTH and step > 1:
        return float(level)
    is_recount = step == 1 and len(incoming.values) > 0.9 * incoming.rows
    return float(level) if max(level, spread) < 1 / _GROWTH and not is_recount else None


def _shown(value: Any) -> str:
    if isinstance(value, str) and not value.strip():
        return "blank"
    return quoted(pd.Timestamp(value) if isinstance(value, np.datetime64) else as_text(value))
