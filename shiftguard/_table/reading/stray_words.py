"""Keep a column of numbers as numbers, though words or currency signs have made it text.

The whole reference decides, so that the sample, and with it the seed, has no say. Where the
reference has words among its numbers, words count as nulls on both sides. Where it has none, a
word in the batch is a change of type, and is noted here for the reason to quote.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shiftguard._core.phrases import cell, quoted
from shiftguard._sources.amounts import MARKS, read_amounts
from shiftguard._table.reading.side import Side
from shiftguard._table.values.spellings import NULL_WORDS, Reading, written

#: No unit, a currency or a percentage. A number with any other unit is a word here.
_SIGN = r"^([A-Z]{0,2}\p{Sc}|%)?$"
_LOOKS_NUMERIC = re.compile(r"\W{0,3}\d[\d\W]*([eE][+-]?\d+|[kKMB]|bn)?")
#: With fewer different numbers than this, and words in over `_RARE` of the rows, a column is a
#: scale such as 1, 2, 3, "4+".
_MANY_NUMBERS = 20
_RARE = 0.05
#: With more different words than this, in over 1% of the rows, it holds codes such as 250 and V57.
_FEW_WORDS = 5


@dataclass
class _Count:
    """What the text of a column holds. Sets stop growing once they are large enough to judge."""

    rows: int = 0
    #: Rows that are numbers, by decimal mark.
    numeric: Counter[str] = field(default_factory=Counter)
    numbers: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    #: Rows of numbers, by their sign.
    signs: Counter[str] = field(default_factory=Counter)
    #: Rows of digits with a zero in front, and rows of numbers with a sign, a comma or a K.
    padded: int = 0
    decorated: int = 0

    def add(self, other: _Count) -> None:
        self.rows += other.rows
        self.numeric += other.numeric
        self.numbers = set(sorted(self.numbers | other.numbers)[:_MANY_NUMBERS])
        self.words = set(sorted(self.words | other.words)[: _FEW_WORDS + 1])
        self.signs += other.signs
        self.padded += other.padded
        self.decorated += other.decorated

    @property
    def mark(self) -> str:
        return max(MARKS, key=self.numeric.__getitem__)

    @property
    def word_rows(self) -> int:
        return self.rows - self.numeric[self.mark]

    @property
    def are_numbers(self) -> bool:
        if self.padded or not self.numbers:
            return False
        are_many = len(self.numbers) >= _MANY_NUMBERS
        if not self.word_rows:  # Bare numbers that were declared as text may be codes or versions.
            return are_many and self.decorated > 0
        are_few = len(self.words) <= _FEW_WORDS or self.word_rows <= self.rows / 100
        return are_few and (are_many or self.word_rows <= _RARE * self.rows)


def keep_numbers(reference: Side, incoming: Side, names: list[str]) -> dict[str, str | None]:
    """Amend both recipes. Gives {column now read as numbers: a caution, if it has words}."""
    heads = reference.recipe(reference.head), incoming.recipe(incoming.head)
    ours, theirs = ({n for n, dtype in head.dtypes.items() if dtype.kind == "O"} for head in heads)
    suspects = [n for n in names if n in ours | theirs and _looks_numeric(heads[0][n])]
    counts = _count(reference, [name for name in suspects if name in ours])
    kept = [name for name, count in counts.items() if count.are_numbers]
    # Columns that the reference holds as typed numbers, so that a word in the batch is news.
    clean = [name for name in suspects if not counts[name].words and not counts[name].numbers]
    clean = [name for name in clean if name not in ours or counts[name].rows]
    batch_counts = _count(incoming, [name for name in kept + clean if name in theirs])
    incoming.words = {n: min(batch_counts[n].words) for n in clean if batch_counts[n].words}
    cautions = {}
    for name in kept:
        # Any sign but the reference's commonest, such as another currency's, makes a word.
        signs = max(sorted(counts[name].signs), key=counts[name].signs.__getitem__, default="")
        for side, count in ((reference, counts[name]), (incoming, batch_counts[name])):
            is_tie = count.numeric["point"] == count.numeric["comma"]
            mark = counts[name].mark if is_tie else count.mark
            side.recipe.readings[name] = Reading(mark, signs=signs)
            count.words |= count.signs.keys() - {signs}
            count.numeric[count.mark] -= count.signs.total() - count.signs[signs]
        cautions[name] = _caution(name, counts[name], batch_counts[name])
    return cautions


def _looks_numeric(head: pd.Series) -> bool:
    if head.dtype.kind != "O":
        return head.dtype.kind in "iuf"
    cells = [each for each in head.tolist() if isinstance(each, str | int | float) and each == each]
    numbers = {each for each in set(cells) if _LOOKS_NUMERIC.fullmatch(str(each).strip())}
    # A head of nulls or of one word shows nothing, as in a table that is sorted.
    return len(numbers) >= len(set(cells) - numbers) - 1


def _count(side: Side, names: list[str]) -> dict[str, _Count]:
    counts: dict[str, _Count] = defaultdict(_Count)
    for found in side.map(partial(_count_chunk, names=names)) if names else ():
        for name, count in zip(names, found, strict=True):
            counts[name].add(count)
    return counts


def _count_chunk(chunk: pd.DataFrame, names: list[str]) -> list[_Count]:
    return [_count_column(chunk[name]) for name in names]


def _count_column(column: pd.Series) -> _Count:
    text = written(column)
    if text is None:
        filled = int(column.count())
        return _Count(filled, Counter(dict.fromkeys(MARKS, filled)))
    distinct, repeats = pc.value_counts(text.drop_null()).flatten()
    distinct = pc.utf8_trim_whitespace(distinct)

    def rows(chosen: pa.Array) -> int:
        return int(pc.sum(repeats.filter(chosen)).as_py() or 0)

    def first(chosen: pa.Array) -> set[str]:
        cells = distinct.filter(chosen)
        return set(cells.take(pc.bottom_k_unstable(cells, _MANY_NUMBERS)).to_pylist())

    units = {mark: read_amounts(distinct, mark)[1] for mark in MARKS}
    fits = {mark: pc.match_substring_regex(units[mark], _SIGN).fill_null(False) for mark in MARKS}
    mark = max(MARKS, key=lambda mark: rows(fits[mark]))
    is_number = fits[mark]
    is_written = pc.invert(pc.is_in(distinct, pa.array(NULL_WORDS)))
    signs = filter(None, units[mark].filter(is_number).unique().to_pylist())
    is_decorated = pc.match_substring_regex(distinct, r"[,%kKMB\p{Sc}]|bn")
    return _Count(
        rows=rows(is_written),
        numeric=Counter({mark: rows(fit) for mark, fit in fits.items()}),
        numbers=first(is_number),
        words=first(pc.and_not(is_written, is_number)),
        signs=Counter({sign: rows(pc.equal(units[mark], sign)) for sign in signs}),
        padded=rows(pc.match_substring_regex(distinct, r"^0\d+$")),
        decorated=rows(pc.and_(is_number, is_decorated)),
    )


def _caution(name: str, reference: _Count, incoming: _Count) -> str | None:
    words = reference.words or incoming.words
    if not words:
        return None
    return (
        f"{quoted(name)} is compared as numbers. Cells that are not, such as {cell(min(words))}, "
        f"count as nulls: {reference.word_rows:,} in the reference and {incoming.word_rows:,} in "
        "the incoming batch."
    )
