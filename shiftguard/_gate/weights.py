"""One consistent set of weights for the rows of a window and of its batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.results.verdict import Action
from shiftguard._report.report import Report
from shiftguard._shift.weights.carried import own_weights
from shiftguard._sources.spark import backticked


def needs_function(report: Report) -> bool:
    """Whether the report advises weights. Those that aim at a blocked batch are never advised."""
    is_advised = report.weights is not None and bool(report.weights.training_strength)
    return is_advised and report.verdict.action != Action.BLOCK


def training_weights(report: Report, rows: pd.DataFrame, carried: str | None) -> pd.Series:
    """The report's weight function on every row, the batch's too, times their own weights.

    Giving the batch's rows 1 instead would put them on another scale than the rows beside them.
    """
    weights = own_weights(rows, carried)
    if report.weights is not None and needs_function(report) and len(rows):
        advised = np.asarray(report.weights.for_rows(rows, weights="training"), dtype=float)
        weights = advised * weights.sum() / advised.sum()
    return pd.Series(weights, rows.index, name="training_weight", dtype=float)


def with_training_weight(report: Report, rows: Any, carried: str | None) -> Any:
    """The same weights, as a column of a Spark frame. Scaling advised ones takes one pass."""
    from pyspark.sql import functions

    own = functions.lit(1.0) if carried is None else functions.col(backticked(carried))
    if report.weights is None or not needs_function(report):
        return rows.withColumn("training_weight", own.cast("double"))
    rows = report.weights.for_rows(rows, weights="training")
    advised = functions.col("training_weight")
    scale = rows.agg(functions.sum(own) / functions.sum(advised)).first()[0]
    return rows.withColumn("training_weight", advised * float(scale))
