"""Tell labels that are the reference's under another spelling from labels that are really new."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from shiftguard._core.arrays import Counts, Places
from shiftguard._core.phrases import percent, quoted
from shiftguard._table.kinds.column import Column
from shiftguard._table.kinds.nearness import most_new_by_chance

Positions = Places

#: Respelt labels must fill this share of the batch, and this many rows, to be more than typos.
_LEAST_SHARE = 0.01
_LEAST_ROWS = 5
#: A label and its new name have the same share, within this many standard errors.
_SAME_SHARE = 4
#: A renaming is of a few labels, or else of those in nearly all rows.
_FEW_LABELS = 5
_NEARLY_ALL = 0.9


class Respelling(NamedTuple):
    words: str
    #: The places of the new spellings among the column's distinct values.
    new: Positions
    #: Whether the reference holds second spellings in as many rows as would be a fault.
    is_habit: bool = False


def find_respelling(column: Column) -> Respelling | None:
    new = _commonest_first(column.incoming_counts * (column.reference_counts == 0))
    rows = int(column.incoming_counts.sum())
    least = max(_LEAST_ROWS, _LEAST_SHARE * rows)
    if column.incoming_counts[new].sum() < least or not column.reference_counts.any():
        return None
    labels = [column.kind.show(value) for value in column.distinct]
    twins, by_chance, untidy = _twins(column, labels, new)
    if (respelt := column.incoming_counts[list(twins)].sum()) >= least + 3 * by_chance:
        after, before = next(iter(twins.items()))
        example = f"{_shown(labels[before])} is now {_shown(labels[after])}"
        words = f"respelt in {percent(respelt / rows)} of rows: {example}"
        return Respelling(words, np.array(list(twins)), is_habit=untidy > _LEAST_SHARE)
    gone = _commonest_first(column.reference_counts * (column.incoming_counts == 0))
    if _have_the_same_shares(column, gone, new):
        example = f"{_shown(labels[gone[0]])} may now be {_shown(labels[new[0]])}"
        share = percent(column.incoming_counts[new].sum() / rows)
        words = f"renamed in {share} of rows, with the same shares: {example}"
        return Respelling(words, new)
    return None


def _twins(
    column: Column, labels: list[str], new: Positions
) -> tuple[dict[int, int], float, float]:
    """Each new label's twin in the reference.

    Then the batch's rows that stray spellings explain, and the reference's share of second ones.
    """
    known = _commonest_first(column.reference_counts).tolist()
    bare = {at: _bare(labels[at]) for at in known}
    originals = {bare[at]: at for at in reversed(known)}
    twins = {}
    for at in new.tolist():
        if (twin := originals.get(_bare(labels[at]))) is None:
            continue
        # Punctuation can carry meaning, as in `A+` and `A-`, so there the old label must be gone.
        if column.incoming_counts[twin] == 0 or _folded(labels[at]) == _folded(labels[twin]):
            twins[at] = twin
    spellings = Counter(bare.values())
    counts = column.reference_counts
    rows = column.reference_counts.sum()
    strays = sum(counts[at] == 1 and spellings[bare[at]] > 1 for at in known)
    seconds = sum(counts[at] for at in known if originals[bare[at]] != at)
    return twins, strays * column.incoming_counts.sum() / rows, seconds / rows


def _have_the_same_shares(column: Column, gone: Positions, new: Positions) -> bool:
    """In sum, and rank by rank. A column of one label says nothing by its share."""
    reference, incoming = column.reference_counts, column.incoming_counts
    is_clear = incoming[new].sum() > most_new_by_chance(reference, incoming)
    is_clear &= reference[gone].sum() > most_new_by_chance(incoming, reference)
    # Among many small labels some always come and go, in like numbers.
    is_one_to_one = (
        len(gone) == len(new) <= _FEW_LABELS or incoming[new].sum() >= _NEARLY_ALL * incoming.sum()
    )
    if not (is_clear and is_one_to_one) or np.count_nonzero(reference) < 2:
        return False
    before, after = np.zeros((2, max(len(gone), len(new)) + 1))
    before[: len(gone)], after[: len(new)] = reference[gone], incoming[new]
    before[-1], after[-1] = before.sum(), after.sum()
    n, m = float(reference.sum()), float(incoming.sum())
    pooled = (before + after) / (n + m)
    error = np.sqrt(pooled * (1 - pooled) * (1 / n + 1 / m))
    return bool((np.abs(before / n - after / m) <= _SAME_SHARE * error).all())


def _commonest_first(counts: Counts) -> Positions:
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def _folded(label: str) -> str:
    """Without case, accents or spaces."""
    letters = unicodedata.normalize("NFKD", label.casefold())
    return "".join(c for c in letters if not (unicodedata.combining(c) or c.isspace()))


def _bare(label: str) -> str:
    """Without punctuation or leading zeros either, unless that is all there is."""
    folded = _folded(label)
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]", "", folded)) or folded


def _shown(label: str) -> str:
    """Padding would not show between backticks alone."""
    return quoted(label if label == label.strip() else f'"{label}"')
