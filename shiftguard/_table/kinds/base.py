"""What every kind of column offers: features for the models, and words for the report.

A kind is fitted on both batches pooled. One that looks at which side a row is from must cross-fit.
It is saved with the report, so it is a frozen dataclass of arrays, strings, numbers and tuples.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from shiftguard._core.arrays import Floats
from shiftguard._table.values.cells import Cells, read_cells

#: One feature of each row. NaN is a null.
Values = NDArray[np.float32]


class Kind(ABC):
    #: What the column holds, as in "compared as numbers".
    noun: ClassVar[str]
    #: Its one feature stands for the cell itself, so it can be shown, charted and put in SQL.
    is_plain: ClassVar[bool] = False
    #: Its features are positions in a list of labels, with no order.
    is_category: ClassVar[bool] = False
    #: Its feature is a quantity, which can be averaged or multiplied.
    is_number: ClassVar[bool] = False
    is_boolean: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """How many features it gives."""
        return 1

    @abstractmethod
    def convert(self, cells: Cells) -> list[Values]:
        """The features of each row, which must not depend on the other rows."""

    def read(self, series: pd.Series) -> list[Values]:
        """The features of further rows, however they are stored."""
        return self.convert(read_cells(series))

    def parts(self) -> list[Part]:
        """The features that the checks for faults look at."""
        return [(0, "", self)]

    def original(self, values: ArrayLike) -> Floats:
        """Feature values in the column's own units."""
        return np.asarray(values, dtype=np.float64)

    def show(self, value: float) -> str:
        """One feature value, as a reader would know it."""
        return f"{value:.7g}"

    def cell(self, value: float) -> str | bool | float:
        """One feature value of a plain kind, as a `Condition` holds it."""
        return self.show(value)


#: A feature's place among its kind's, its name for a reader, and the kind that shows its values.
Part = tuple[int, str, Kind]
