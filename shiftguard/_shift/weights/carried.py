"""Weights that rows already carry: a row with weight 10 stands for ten rows like it.

They define the two distributions. So p/q corrects only what they leave over, and the training
weights can be their product with it.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Floats
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import quoted
from shiftguard._core.results.verdict import Reason


def own_weights(rows: pd.DataFrame, name: str | None) -> Floats:
    """The column as it is, or ones where `name` is None."""
    if name is None:
        return np.ones(len(rows))
    column = rows[name]
    if column.dtype.kind not in "biuf":
        column = pd.to_numeric(column.astype(str), errors="coerce")
    weights = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise InputError(
            f"The weights in {quoted(name)} must be finite numbers, none null or negative. Give "
            "an ordinary row 1, and a row that should not count 0."
        )
    return weights


def carried_weights(
    reference: pd.DataFrame, incoming: pd.DataFrame, options: Options
) -> tuple[Floats | None, list[Reason]]:
    """The reference's weights and then the batch's, of mean 1 on each side; and the batch's faults.

    Bad weights in the reference are a wrong call. In the batch they are a reason to block.
    """
    name = options.sample_weight
    if name is None or reference.empty or incoming.empty:
        return None, []
    if name in (*options.label_columns, options.group, options.key, options.time):
        raise InputError(f"sample_weight={name!r} is also named by another option. Use a copy.")
    first = _of_mean_one(reference, name)
    try:
        # A query that joins both tables gives nulls for a column that the batch lacks.
        has_weights = name in incoming.columns and incoming[name].notna().any()
        second = _of_mean_one(incoming, name) if has_weights else np.ones(len(incoming))
    except InputError as error:
        return None, [Reason("bad_weights", f"In the incoming batch: {error}", columns=(name,))]
    return np.concatenate([first, second]), []


def _of_mean_one(rows: pd.DataFrame, name: str) -> Floats:
    weights = own_weights(rows, name)
    if not weights.any():
        raise InputError(f"The weights in {quoted(name)} are all 0, so no row would count.")
    return weights / weights.mean()
