"""The user's estimator, fitted once per fold so that no row is scored by a fit that saw it.

Folds keep each group whole, or else each past period. The batch's rows are spread over the same
fits, so that both sides are scored alike.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.arrays import Array, Floats, Places
from shiftguard._core.errors import InputError
from shiftguard._core.options import Options
from shiftguard._core.phrases import cell
from shiftguard._core.results.verdict import Reason
from shiftguard._labels.classes import numbers, plain
from shiftguard._labels.estimators.columns import model_columns, text_types, typed
from shiftguard._labels.estimators.fitting import fit_weighted, require_weights
from shiftguard._labels.estimators.losses import row_losses
from shiftguard._labels.labelled import CROSS_FITTED, LEAST_ROWS, periods_of_rows
from shiftguard._labels.learners.features import folds_of
from shiftguard._labels.target import read_target
from shiftguard._shift.weights.carried import own_weights
from shiftguard._table.columns.binned import BinnedTable


@dataclass(frozen=True, eq=False)
class UserModel:
    """The estimator and the reference's sample. Rows are named by their position in it."""

    estimator: Any
    X: pd.DataFrame
    y: Array
    #: The weights that the rows carry, if any.
    own: Floats | None
    metric: str

    @property
    def takes_weights(self) -> bool:
        try:
            require_weights(self.estimator)
        except InputError:
            return False
        return True

    def fit(self, rows: Places, weights: Any = None) -> Any:
        scaled = own = None if self.own is None else self.own[rows]
        if weights is not None:
            # The total stays as in the plain fit, and so does the strength of a penalty.
            scaled = weights / np.average(weights, weights=own)
            scaled = scaled if own is None else scaled * own
        try:
            return fit_weighted(self.estimator, self.X.iloc[rows], self.y[rows], scaled)
        except Exception as error:  # The boosting libraries each raise errors of their own.
            raise InputError(
                f"model= could not be fitted: {cell(error, 300)}. It receives every column that no "
                "option names, so encode them in a pipeline, or leave them out with ignore=."
            ) from error

    def losses(self, fitted: Any, rows: Places) -> Floats:
        return row_losses(fitted, self.X.iloc[rows], self.y[rows], self.metric)


@dataclass(frozen=True, eq=False)
class CrossFitted:
    #: Both samples with the model's outputs as columns, and options that name them.
    samples: tuple[pd.DataFrame, pd.DataFrame]
    options: Options
    model: UserModel | None = None
    problems: tuple[Reason, ...] = ()


def cross_fit(
    samples: tuple[pd.DataFrame, pd.DataFrame],
    table: BinnedTable,
    options: Options,
    periods: Places | None,
) -> CrossFitted:
    """Give every sampled row the outputs of a fit of `options.model` that left out its fold."""
    (reference, incoming), estimator = samples, options.model
    options, target = replace(options, model=None), read_target(reference, options)
    codes = target.classes.codes(reference[target.name])
    # In the table's order, which owes nothing to the input's.
    rows = table.positions[~table.is_incoming]
    rows = rows[codes[rows] >= 0]
    periods = periods_of_rows(None if options.group else periods, table.rows)
    folds = folds_of(table.in_input_order(table.keys), periods, len(rows))
    if len(rows) < LEAST_ROWS or len(target.classes) < 2 or len(np.unique(folds[rows])) < 2:
        return CrossFitted(samples, options)

    options.announce("Cross-fitting your model")
    columns = model_columns(reference, options)
    types = text_types(estimator, reference[columns])
    if target.is_continuous:
        y = numbers(reference[target.name])
        metric = target.metric
    else:
        y = pd.Index(target.classes.labels).to_numpy()[np.maximum(codes, 0)]
        metric = "log_loss" if hasattr(estimator, "predict_proba") else "accuracy"
    own = own_weights(reference, options.sample_weight) if options.sample_weight else None
    model = UserModel(estimator, typed(reference[columns], types), y, own, metric)
    folds %= folds[rows].max() + 1
    fits = [model.fit(rows[folds[rows] != fold]) for fold in range(folds.max() + 1)]
    has_proba = metric == "log_loss"
    proba = {y: f"(chance of class {k})" for k, y in enumerate(target.classes.labels) if has_proba}

    def with_outputs(sample: pd.DataFrame, own_folds: Places) -> pd.DataFrame:
        X, parts = typed(sample[columns], types), []
        for fold in np.unique(own_folds):
            held = np.flatnonzero(own_folds == fold)
            fitted = fits[fold]
            part: Any = {CROSS_FITTED: np.ravel(fitted.predict(X.iloc[held]))}
            if has_proba:
                # A fit gives no chance to a class that its rows lacked.
                names = [proba[plain(label)] for label in fitted.classes_]
                chances = zip(names, fitted.predict_proba(X.iloc[held]).T, strict=True)
                part |= dict.fromkeys(proba.values(), 0.0) | dict(chances)
            parts.append(pd.DataFrame(part, held))
        return pd.concat([sample, pd.concat(parts).sort_index().set_axis(sample.index)], axis=1)

    try:
        old = with_outputs(reference, folds[: len(reference)])
    except Exception as error:
        raise InputError(
            f"model= could not score rows that it was not fitted on: {cell(error, 300)}. If a "
            "category is rare, give the encoder handle_unknown='ignore'."
        ) from error
    try:
        new = with_outputs(incoming, folds[len(reference) :])
    except Exception as error:
        message = f"Your model cannot score the incoming batch: {cell(error, 300)}."
        return CrossFitted(samples, options, problems=(Reason("model_failed", message),))
    options = replace(options, prediction=CROSS_FITTED, proba=proba or None)
    return CrossFitted((old, new), options, model)
