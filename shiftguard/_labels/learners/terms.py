"""The one encoder of the linear models: each column as a few terms that add up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._labels.inference import Floats, Ints, Mask, Singles

#: Stands for a null among ranks, which run from 0 to 1.
NULL_RANK = -0.25
#: A table with more columns gets no bends and few categories, which bounds the time.
_MOST_NARROW_COLUMNS = 100
_CATEGORIES, _CATEGORIES_IF_WIDE = 40, 3
_LEAST_CATEGORY_ROWS = 5
#: A small model leaves out rarer categories, and takes a bend before a category of this share.
_LEAST_SHARE, _WORTH_OF_A_BEND = 0.01, 0.05


@dataclass(frozen=True, eq=False)
class Terms:
    """Per column its null flag, and its value and two bends, or a flag for each category."""

    #: Terms by rows.
    values: Singles
    #: The column of each term.
    columns: Ints
    #: What a term is worth: 1 for a value, its share for a category, and 0 for a bend.
    worth: Floats

    @classmethod
    def of(cls, values: Singles, ranks: Singles, is_category: Mask) -> Terms:
        is_narrow = len(ranks) <= _MOST_NARROW_COLUMNS
        terms: list[tuple[Singles | Mask, int, float]] = []
        for column, ranked in enumerate(ranks):
            if (is_null := ranked == NULL_RANK).any():
                terms.append((is_null, column, is_null.mean() * is_category[column]))
            if is_category[column]:
                levels, counts = np.unique(ranked[~is_null], return_counts=True)
                order = np.argsort(-counts, kind="stable")
                for level in order[: _CATEGORIES if is_narrow else _CATEGORIES_IF_WIDE]:
                    if counts[level] >= _LEAST_CATEGORY_ROWS:
                        terms.append((ranked == levels[level], column, counts[level] / len(ranked)))
            else:
                terms.append((values[column], column, 1.0))
                if is_narrow:
                    centred = 2 * np.where(is_null, 0, ranked - 0.5)
                    terms += [(centred, column, 0.0), (np.abs(centred), column, 0.0)]
        none = np.zeros(ranks.shape[1], dtype=bool), 0, 0.0
        rows, columns, worth = zip(*terms or [none], strict=True)
        return cls(np.array(rows, dtype=np.float32), np.array(columns), np.array(worth))

    def with_constant(self, most: int, *, with_bends: bool = False) -> tuple[Singles, Ints]:
        """A constant, the numbers and the commonest categories; and the column of each term."""
        worth = np.where(self.worth, self.worth, _WORTH_OF_A_BEND * with_bends)
        chosen = np.argsort(-worth, kind="stable")[: most - 1]
        chosen = chosen[worth[chosen] >= _LEAST_SHARE]
        constant = np.ones(self.values.shape[1], dtype=np.float32)
        return np.vstack([constant, self.values[chosen]]), np.append(-1, self.columns[chosen])
