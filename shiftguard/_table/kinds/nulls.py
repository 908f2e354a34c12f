"""Whether a cell is null, for a column whose values are kept from the classifier."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftguard._table.kinds.base import Kind, Values
from shiftguard._table.values.cells import Cells


@dataclass(frozen=True)
class Nulls(Kind):
    noun = "nulls"

    def read(self, series: pd.Series) -> list[Values]:
        return [np.where(series.isna(), np.nan, 0).astype(np.float32)]

    def convert(self, cells: Cells) -> list[Values]:
        return [np.where(cells.nulls, np.nan, 0).astype(np.float32)]
