"""Prose as a few numbers: its novelty, the side that it suits, its length, case and topics.

Unlike other kinds, this one learns from which side a text is on. `text_model` says how the test
stays valid.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Hashes, Places
from shiftguard._table.kinds.base import Kind, Part, Values
from shiftguard._table.kinds.number import Number
from shiftguard._table.kinds.text_grams import (
    LEARNED_CHARACTERS,
    READ_CHARACTERS,
    UNSPACED,
    Texts,
    characters_read,
    grams_in_chunks,
    stacked_grams,
)
from shiftguard._table.kinds.text_model import FOLDS, TextModel
from shiftguard._table.values.cells import Cells, read_as_text

if TYPE_CHECKING:
    from shiftguard._table.kinds.column import Column


#: The places of the features; the contrast and the topics follow. Surprise is novelty plus
#: contrast. A new subject is often clear in their sum and in neither alone.
#: The identity is a hash, in which a text that repeats shows whatever its n-grams say.
LENGTH, CAPITALS, _IDENTITY, NOVELTY, SURPRISE, _CONTRAST = range(6)

#: A token that starts with a letter, or two characters of a script without spaces.
_WORD = re.compile(rf"[{UNSPACED}]{{2}}|(?<!\S)[\"'(]?[^\W\d_]")
#: Names have two words and codes one.
_LEAST_WORDS = 3
#: Labels repeat, however long they are. In prose at least this share of rows is one of a kind.
_LEAST_UNIQUE_SHARE = 0.1
_LEAST_DISTINCT = 15
_INSPECTED = 500
#: Written English carries about one bit in each character.
_NATS_PER_CHARACTER = 0.7


def is_prose(reference: Cells) -> bool:
    """Whether a column of strings holds sentences, rather than labels, names or ids."""
    counts = reference.label_counts
    if len(counts) < _LEAST_DISTINCT:
        return False
    once = reference.labels[counts == 1]
    written = counts[reference.labels != ""].sum()
    if len(once) < max(_LEAST_UNIQUE_SHARE * written, 1):
        return False
    inspected = once[np.argsort(_hashes(once))[:_INSPECTED]]
    words = [len(_WORD.findall(text[:READ_CHARACTERS])) for text in inspected]
    return bool(np.median(words) >= _LEAST_WORDS)


@dataclass(frozen=True, eq=False)
class Text(Kind):
    noun = "text"

    model: TextModel
    #: With `group=`, the sorted hashes of the fitted texts and the fold of each one's group.
    grouped: Hashes
    group_folds: NDArray[np.uint8]

    @classmethod
    def fit(cls, sides: tuple[Cells, Cells], groups: Hashes | None = None) -> Text:
        """`groups` holds a hash for each reference row and then each incoming row, 0 for none."""
        texts, text_of_row = _pooled(sides)
        hashes = _hashes(texts)
        present = text_of_row >= 0
        is_incoming = np.arange(len(text_of_row)) >= len(sides[0].values)
        rows = np.bincount(text_of_row[present], minlength=len(texts))
        incoming_share = np.bincount(text_of_row[present], is_incoming[present], len(texts)) / rows

        order = np.argsort(hashes)
        grouped = hashes[:0]
        group_folds = np.zeros(0, np.uint8)
        if groups is not None:
            # One writer's texts are alike, so they must not be scored by each other.
            keys = np.zeros_like(hashes)
            np.maximum.at(keys, text_of_row[present], groups[present])
            grouped = hashes[order]
            keys = np.where(keys > 0, keys, hashes)
            group_folds = _fold_of(keys)[order]

        # The order of the hashes is random, and the same in any order of the rows.
        learned = order[characters_read(texts[order]).cumsum() <= LEARNED_CHARACTERS]
        folds = _folds(hashes[learned], grouped, group_folds)
        shares = incoming_share[learned].astype(np.float32)
        model = TextModel.fit(stacked_grams(texts[learned]), folds, shares)
        return cls(model, grouped, group_folds)

    @property
    def width(self) -> int:
        return _CONTRAST + 1 + self.model.topics.shape[1]

    def parts(self) -> list[Part]:
        """The others learn from which side a text is on, so no past period is like the batch."""
        return [(LENGTH, "its length", Number()), (CAPITALS, "its share of capitals", Number())]

    def read(self, series: pd.Series) -> list[Values]:
        return self.convert(read_as_text(series))

    def convert(self, cells: Cells) -> list[Values]:
        texts = cells.labels
        hashes = _hashes(texts)
        folds = _folds(hashes, self.grouped, self.group_folds)
        # The last entry serves the nulls.
        features = np.full((self.width, len(texts) + 1), np.nan, dtype=np.float32)
        features[_IDENTITY, :-1] = hashes >> np.uint64(40)  # as many bits as a float32 holds
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            chunks = (grams for _, grams in grams_in_chunks(texts[rows]))
            features[NOVELTY:, rows] = self.model.scores(fold, chunks).T
            features[LENGTH, rows] = list(map(len, texts[rows]))
            features[CAPITALS, rows] = _capital_share(texts[rows])
        features += 0  # -0.0 becomes 0.0, so that equal texts hash alike
        return list(features.take(cells.places, axis=1))


def text_columns(columns: Sequence[Column]) -> dict[str, int]:
    """{name: the place of its first feature} for each column of text."""
    firsts: dict[str, int] = {}
    for place, column in enumerate(columns):
        if isinstance(column.kind, Text):
            firsts.setdefault(column.name, place)
    return firsts


def telling_features(columns: Sequence[Column]) -> Places:
    """The features in whose upper tail a new subject shows."""
    firsts = text_columns(columns).values()
    return np.array([first + place for first in firsts for place in (NOVELTY, SURPRISE)], np.intp)


def log_chance_of_text(lengths: Values) -> Floats:
    """About how likely a row is to hold one given text: "thanks" recurs, a paragraph is a copy."""
    return -_NATS_PER_CHARACTER * np.nan_to_num(lengths).astype(np.float64)


def joined_texts(frame: pd.DataFrame, names: Sequence[str]) -> Texts:
    """One text for each row: the openings of the named columns, with nulls as blanks."""
    length = READ_CHARACTERS // len(names)
    joined = np.full(len(frame), "", dtype=object)
    for name in names:
        cells = read_as_text(frame[name])
        openings = [f"{text[:length]} " for text in cells.labels]
        joined += np.array([*openings, " "], dtype=object)[cells.places]
    return joined


def _pooled(sides: tuple[Cells, Cells]) -> tuple[Texts, Places]:
    """The distinct texts of both sides, and each row's place among them or -1."""
    cells = [np.append(side.labels, np.array([None]))[side.places] for side in sides]
    text_of_row, texts = pd.factorize(np.concatenate(cells))
    return texts, text_of_row


def _hashes(texts: Texts) -> Hashes:
    return pd.util.hash_array(texts, categorize=False)


def _fold_of(hashes: Hashes) -> NDArray[np.uint8]:
    return (hashes % np.uint64(FOLDS)).astype(np.uint8)


def _folds(hashes: Hashes, grouped: Hashes, group_folds: NDArray[np.uint8]) -> Places:
    """A text's fold follows from its content, so that its copies never score each other."""
    folds = _fold_of(hashes)
    if len(grouped):
        places = np.minimum(np.searchsorted(grouped, hashes), len(grouped) - 1)
        folds = np.where(grouped[places] == hashes, group_folds[places], folds)
    return folds.astype(np.intp)


def _capital_share(texts: Texts) -> Floats:
    """The n-grams ignore case, so this alone sees a column that turned to capitals."""
    strings = pa.array([text[:READ_CHARACTERS] for text in texts], pa.string())
    capitals = pc.count_substring_regex(strings, r"\p{Lu}").to_numpy()
    return capitals / np.maximum(pc.utf8_length(strings).to_numpy(), 1)
