"""Labels with no order, each known by its position among those that either batch holds.

Labels are compared as text, so 1 and 1.0 are one label. They are sorted, so that the order of the
rows has no say in their positions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.values.cells import Cells, read_as_text

#: The value of a label that neither sample held.
UNSEEN = -1


@dataclass(frozen=True, eq=False)
class Category(Kind):
    noun = "categories"
    is_plain = is_category = True

    labels: pd.Index
    #: The labels are numbers, so that a rule leaves them unquoted.
    is_numeric: bool = False

    @classmethod
    def fit(cls, sides: tuple[Cells, Cells], *, is_numeric: bool = False) -> Category:
        labels = {label for side in sides for label in side.labels}
        return cls(pd.Index(sorted(labels), dtype=object), is_numeric)

    def read(self, series: pd.Series) -> list[Values]:
        return self.convert(read_as_text(series))

    def convert(self, cells: Cells) -> list[Values]:
        # pandas gives -1, which is `UNSEEN`, for a label that it does not find.
        known = self.labels.get_indexer(pd.Index(cells.labels, dtype=object))
        return [cells.look_up(known).astype(np.float32)]

    def show(self, value: float) -> str:
        return str(self.labels[int(value)])

    def cell(self, value: float) -> str | float:
        """Codes that are numbers stay numbers, as far as float32 tells them apart."""
        label = self.show(value)
        is_number = self.is_numeric and label.lstrip("-").isdigit() and len(label) < 8
        return float(label) if is_number else label
