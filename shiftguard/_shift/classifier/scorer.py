"""The fitted domain classifier, for rows that it did not learn from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Floats
from shiftguard._core.options import Options
from shiftguard._shift.classifier.domain import Domain, Ratio
from shiftguard._table.columns.binned import Encoder
from shiftguard._table.columns.row_clusters import hash_groups, row_keys
from shiftguard._table.kinds.column import Codes


@dataclass(frozen=True, eq=False)
class Scorer:
    """Holds no rows, so that it can be saved, or travel to Spark's executors.

    Each row is scored by the model that left out its fold. The row's bins decide its fold, or its
    group does where the table has that column.
    """

    encoder: Encoder
    ratio: Ratio
    seed: int
    group: str | None

    @classmethod
    def of(cls, domain: Domain, options: Options) -> Scorer:
        return cls(domain.design.table.encoder(), domain.ratio, options.seed, options.group)

    def log_ratio(self, rows: pd.DataFrame) -> Floats:
        if self.ratio.slope == 0:
            return np.zeros(len(rows))
        return self.log_ratio_of_encoded(rows, *self.encoder.encode(rows))

    def log_ratio_of_encoded(self, rows: pd.DataFrame, values: Any, codes: Codes) -> Floats:
        groups = hash_groups(rows[self.group]) if self.group in rows else None
        return self.ratio.log_ratio(values, codes, row_keys(codes, groups, self.seed))
