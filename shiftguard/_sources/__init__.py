"""Read tables where they live."""

from __future__ import annotations

from typing import Any

import pandas as pd


def read_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    return pd.read_csv(table) if str(table).endswith(".csv") else pd.read_parquet(table)
