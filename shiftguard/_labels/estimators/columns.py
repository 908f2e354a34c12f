"""The columns that the user's estimator receives, and their types.

A model that holds a transformer is assumed to encode text itself.
"""

from __future__ import annotations

from typing import Any

import pandas as pd

from shiftguard._core.options import Options
from shiftguard._table.columns.schema import feature_names


def model_columns(reference: pd.DataFrame, options: Options) -> list[str]:
    """What the user's model receives: the columns that have no other role, in the table's order."""
    return list(reference.columns.intersection(feature_names(reference, options), sort=False))


def text_types(estimator: Any, training: pd.DataFrame) -> dict[str, pd.CategoricalDtype]:
    """The types that text columns get for a model that has no transformer to encode them.

    The boosting libraries take categories but not text, and a file or a database gives text.
    """
    if any(hasattr(part, "transform") for part in estimator.get_params(deep=True).values()):
        return {}
    return {
        str(name): pd.CategoricalDtype(column.astype("category").cat.categories)
        for name, column in training.items()
        if pd.api.types.infer_dtype(column, skipna=True) in ("string", "categorical")
    }


def typed(rows: pd.DataFrame, types: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
    """A category that the training rows lack becomes null."""
    known = {name: rows[name].where(rows[name].isin(t.categories)) for name, t in types.items()}
    return rows.assign(**known).astype(types) if types else rows
