"""Say how a column of text changed: the words that rose and fell, and typical new texts.

The words are counted for a reader, after the tests. They have no part in the verdict.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import xlogy

from shiftguard._core.phrases import listed, percent
from shiftguard._core.results.features import Shift
from shiftguard._core.results.text import TextChange, WordChange
from shiftguard._table.columns.binned import BinnedTable
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.text import (
    CAPITALS,
    LENGTH,
    SURPRISE,
    joined_texts,
    text_columns,
)
from shiftguard._table.kinds.text_grams import UNSPACED, Texts

#: Words are counted in this many rows of each side.
_COUNTED_ROWS = 10_000
_SHOWN_WORDS = 10
_SHOWN_TEXTS = 5
_SHOWN_CHARACTERS = 200
#: New texts are drawn from this share of the batch, the most surprising.
_SURPRISING_SHARE = 0.05
#: Evidence that a word needs, in nats, beyond the search among all words.
_MARGIN = 1.0
#: A change in the median length or share of capitals is worth a mention from this factor on.
_LENGTH_FACTOR, _CAPITALS_FACTOR = 1.25, 3

#: In a script without spaces, any two characters in a row stand for a word.
_CHARACTER_PAIR = re.compile(rf"(?=([{UNSPACED}]{{2}}))")
#: ASCII's but for the apostrophe, then the general, Chinese and full-width blocks.
_PUNCTUATION = r"!-&(-.:-@\[-`{-~\u2000-\u206f\u3000-\u303f\uff00-\uff20"
#: What lies between spaces, digits and punctuation. `\w` would split Hindi at its vowel signs.
_WORD = re.compile(rf"[^\s\d{_PUNCTUATION}{UNSPACED}]{{2,40}}")


def describe_texts(
    table: BinnedTable, shift: Shift, samples: tuple[pd.DataFrame, pd.DataFrame]
) -> tuple[Shift, tuple[TextChange, ...]]:
    """The shift with words in its descriptions, and the change in each text column that moved."""
    firsts = text_columns(table.columns)
    changes = {}
    words = {}
    for name in (c.name for c in shift.columns if c.name in firsts and c.kind == "text"):
        surprise = table.values[firsts[name] + SURPRISE]
        # The table's rows are in random order, so its first rows are a sample.
        rows = [
            np.flatnonzero((table.is_incoming == side) & ~np.isnan(surprise))[:_COUNTED_ROWS]
            for side in (False, True)
        ]
        if not all(map(len, rows)):
            continue
        reference, incoming = (
            joined_texts(sample[[name]].iloc[table.positions[chosen] - start], [name])
            for sample, chosen, start in zip(samples, rows, (0, len(samples[0])), strict=True)
        )
        new_texts = _new_texts(incoming, surprise[rows[1]], set(reference))
        changes[name] = TextChange(name, *_moved_words(reference, incoming), new_texts)
        measures = table.values[firsts[name] + np.array([LENGTH, CAPITALS])]
        words[name] = _description(changes[name], *(measures[:, chosen] for chosen in rows))
    columns = tuple(replace(c, description=words.get(c.name, c.description)) for c in shift.columns)
    return replace(shift, columns=columns), tuple(changes.values())


def _description(change: TextChange, reference: Values, incoming: Values) -> str:
    """`reference` and `incoming` hold each text's length, then its share of capitals."""
    (length, capitals), (new_length, new_capitals) = np.median(reference, 1), np.median(incoming, 1)
    parts = []
    if max(length, new_length) > _LENGTH_FACTOR * min(length, new_length):
        parts.append(f"median length {length:,.0f} to {new_length:,.0f} characters")
    if max(capitals, new_capitals) > _CAPITALS_FACTOR * min(capitals, new_capitals):
        parts.append(f"capitals {percent(capitals)} to {percent(new_capitals)} of a text")
    for direction, words in (("more", change.rose), ("less", change.fell)):
        if words:
            parts.append(f"{direction} of {listed(each.word for each in words[:3])}")
    return "; ".join(parts[:2]) or "its wording changed"


def _moved_words(
    reference: Texts, incoming: Texts
) -> tuple[tuple[WordChange, ...], tuple[WordChange, ...]]:
    """The words that rose and that fell by more than chance, by a likelihood ratio test."""
    before, after = _word_counts(reference), _word_counts(incoming)
    words = sorted(word for word, count in (before + after).items() if count >= 3)
    if not words:
        return (), ()
    counts = np.array([[side[word] for word in words] for side in (before, after)])
    rows = np.array([[len(reference)], [len(incoming)]])
    shares = counts / rows
    pooled = counts.sum(axis=0) / rows.sum()
    evidence = (
        xlogy(counts, shares / pooled)
        + xlogy(rows - counts, (1 - shares) / np.maximum(1 - pooled, 1e-12))
    ).sum(axis=0)
    moved = [
        WordChange(words[j], float(shares[0, j]), float(shares[1, j]))
        for j in np.argsort(-evidence.round(6), kind="stable")
        if evidence[j] > np.log(len(words)) + _MARGIN
    ]
    rose = [each for each in moved if each.incoming > each.reference]
    fell = [each for each in moved if each.incoming < each.reference]
    return tuple(rose[:_SHOWN_WORDS]), tuple(fell[:_SHOWN_WORDS])


def _word_counts(texts: Texts) -> Counter[str]:
    """How many of the texts hold each word."""
    counts: Counter[str] = Counter()
    for text in map(str.lower, texts):
        counts.update({*_WORD.findall(text), *_CHARACTER_PAIR.findall(text)})
    return counts


def _new_texts(incoming: Texts, surprise: Values, known: set[str]) -> tuple[str, ...]:
    """Spread over the surprising texts, since the very oddest are seldom typical."""
    count = max(int(_SURPRISING_SHARE * len(incoming)), _SHOWN_TEXTS)
    surprising = incoming[np.argsort(-surprise, kind="stable")[:count]]
    new = [text.strip() for text in dict.fromkeys(surprising) if text not in known]
    chosen = new[:: max(len(new) // _SHOWN_TEXTS, 1)][:_SHOWN_TEXTS]
    return tuple(text[:_SHOWN_CHARACTERS] for text in chosen)
