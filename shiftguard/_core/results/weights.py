"""The weights of the reference's rows, and their diagnostics."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from shiftguard._core.errors import InputError

if TYPE_CHECKING:
    from pandas import Series
else:
    Series = Any

Basis = Literal["covariate", "label"]
FunctionState = Literal["kept", "other_classifier", "values_hidden", "unreadable", "older_report"]

_WHY_NO_FUNCTION = {
    "kept": ("it was loaded without its files. Use Report.load(folder), and leave out rows=False"),
    "other_classifier": (
        "only the default classifier can be kept without pickle. Compare without classifier="
    ),
    "values_hidden": (
        "it quotes the data's categories and bin edges, so values=False leaves it out. Save the "
        "report with its values"
    ),
    "unreadable": (
        "its file is damaged, or was written by a later shiftguard. Upgrade, or compare again"
    ),
    "older_report": "it was made by an older shiftguard, which kept none. Compare again",
}


def weight_column(weights: str) -> str:
    """The field, and the column of weights.parquet, that `weights=` chooses."""
    if weights not in ("sample", "training"):
        raise InputError(f"weights={weights!r} is not one of: sample, training.")
    return f"{weights}_weight"


@dataclass(frozen=True)
class WeightsRecord:
    """How weights fared when they were tried on the reference's past periods, in time order."""

    periods: int
    #: In how many of them weights lowered the loss.
    improved: int
    #: The mean share of the loss that they saved. Below 0, they raised it.
    mean_gain: float


@dataclass(frozen=True)
class Balance:
    """The batch's mean less the reference's in one column, in standard deviations.

    Under 0.1 either way is commonly called balanced. A column of categories gives the category
    that differs most, and any column gives its share of nulls where that differs more.
    """

    column: str
    before: float
    #: With the reference weighted by `sample_weight`.
    after: float


@dataclass(frozen=True, eq=False)
class Weights:
    """Weights that make the reference stand in for the incoming batch."""

    basis: Basis
    effective_sample_size: float
    clipped_fraction: float
    #: The AUC that is left once the reference is weighted; 0.5 is a full correction.
    residual_auc: float
    #: Pareto index of the largest weights, or None where they have no tail.
    tail_index: float | None = None
    #: p/q for each reference row, on the input's index, for estimating anything about the batch.
    #: Its mean is 1, weighted by any weights that the rows carry. None in a summary.
    sample_weight: Series = field(default=None, repr=False)
    #: What to hand to `fit`: `sample_weight` to the power `training_strength`, scaled to mean 1,
    #: times any weights that the rows carry. None in a summary, and in an older report.
    training_weight: Series = field(default=None, repr=False)
    #: From 0, no correction, to 1, all of it.
    training_strength: float = 0.0
    #: Why the training weights have that strength. Quotes no values.
    training_reason: str = field(default="", repr=False)
    #: Whether weights helped the estimator given as `model`. None where none was tried.
    helps_model: bool | None = None
    #: None where the strength does not rest on past periods.
    record: WeightsRecord | None = None
    #: Columns that only follow the date. The weights leave them out, and a model may do so too.
    date_columns: tuple[str, ...] = ()
    #: Each compared column, the furthest apart before weighting first.
    balance: tuple[Balance, ...] = field(default=(), repr=False)
    #: What `for_rows` calls. It is saved in a file of its own.
    function: Any = field(default=None, repr=False)
    #: Whether the function was kept, or else why not.
    function_state: FunctionState = field(default="older_report", repr=False)

    def for_rows(self, table: Any, *, weights: Literal["sample", "training"] = "sample") -> Series:
        """p/q for any rows, on the scale of `sample_weight`, which it equals on the reference.

        Args:
            table: Anything that `compare` takes. It needs the compared columns, or just the
                target where `basis` is "label".
            weights: "training" gives what `training_weight` is on the reference. The table then
                also needs the column that was given as `sample_weight=`, if any.

        Returns:
            A Series on the table's index. A Spark frame comes back with one more column.

        Raises:
            InputError: The table lacks a column, or the report has no weight function.

        Examples:
            >>> import numpy as np, shiftguard as sg
            >>> reference, batch = np.random.default_rng(0).normal([[[0]], [[1]]], size=(2, 500, 1))
            >>> weights = sg.estimate_weights(reference, batch)
            >>> low, high = weights.for_rows(np.array([[-1.0], [2.0]]))
            >>> low < 1 < high
            True
        """
        column = weight_column(weights)
        if self.function is None:
            why = _WHY_NO_FUNCTION[self.function_state]
            raise InputError(f"This report has no weight function: {why}.")
        return self.function.for_rows(table, column)
