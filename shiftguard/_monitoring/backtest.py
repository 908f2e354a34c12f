"""What obeying the gate would have done to a model, beside never and always retraining it.

Each period is scored by models that have seen only earlier ones. Its labels then arrive, the gate
judges it, and the models are trained for the next.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import cell
from shiftguard._core.results.backtest import STRATEGIES, Backtest
from shiftguard._core.results.labels import METRICS
from shiftguard._gate.sound import SoundRows
from shiftguard._gate.store import Selection
from shiftguard._gate.table import Stretch
from shiftguard._gate.weights import needs_function, training_weights
from shiftguard._labels.classes import numbers
from shiftguard._report.report import Report
from shiftguard._shift.weights.carried import own_weights
from shiftguard._shift.weights.cross_fit import model_columns, text_types, typed
from shiftguard._shift.weights.fitting import fit_weighted
from shiftguard._shift.weights.gain import row_losses

_MEAN_OF_LOSS = {"absolute error": "MAE", "squared error": "MSE"}


@dataclass(frozen=True, eq=False)
class _Fitted:
    model: Any
    types: dict[str, pd.CategoricalDtype]


class Backtester:
    def __init__(self, sound: SoundRows, first: int) -> None:
        self._rows_of, options = sound, sound.table.options
        reference = self._every_row(first - 1, first)
        self._options, self._columns = options, model_columns(reference.empty, options)
        if not is_classifier(options.model):
            self._metric = options.metric or "mae"
        elif options.metric != "accuracy" and hasattr(options.model, "predict_proba"):
            self._metric = "log_loss"
        else:
            self._metric = "accuracy"
        try:
            self._models = dict.fromkeys(STRATEGIES, self._fit(reference))
        except Exception as error:  # The boosting libraries each raise errors of their own.
            raise InputError(
                f"model= could not be fitted on the reference: {cell(error, 300)}."
            ) from error
        self._losses: dict[str, list[float | None]] = {name: [] for name in STRATEGIES}
        self._rows: list[int] = []
        self._sound: list[bool] = []

    def score(self, period: int) -> None:
        """On the period's sound rows, or on all of them if it has none."""
        table, whole = self._rows_of.table, self._rows_of.whole(period)
        sound = [replace(whole, without=x.without) for x in self._rows_of.stretches(period, period)]
        self._sound.append(table.count(sound[:1]) > 0)
        rows, labels = self._labelled(table.batch(sound[0] if self._sound[-1] else whole).whole())
        self._rows.append(len(rows))
        for name, fitted in self._models.items():
            loss = None
            with suppress(Exception):  # A broken batch may be more than the model can read.
                X = typed(rows[self._columns], fitted.types)
                each = row_losses(fitted.model, X, labels, self._metric)
                loss = float(np.average(each, weights=self._own(rows)))
            self._losses[name].append(loss if loss is not None and np.isfinite(loss) else None)

    def retrain(self, period: int, following: int, report: Report) -> None:
        """Both models learn from the window before the next period, so that the contest is fair.

        After a block the gate's model stays as it is, as it would in a pipeline.
        """
        every_row, reference = self._every_row(period, following), self._rows_of.reference
        labelled = [
            x for each in reference(following, period).values() for x in each if not x.blank
        ]
        sound = self._rows_of.table.select(labelled)
        retrained = self._refit("always", every_row)
        if not report.holds():
            return
        if retrained and not needs_function(report) and np.array_equal(sound.rows, every_row.rows):
            self._models["gate"] = self._models["always"]
        else:
            self._refit("gate", sound, report)

    def result(self, periods: list[str], blocks: int) -> Backtest:
        losses = {name: tuple(each) for name, each in self._losses.items()}
        loss, sound = METRICS[self._metric].loss, tuple(self._sound)
        loss = _MEAN_OF_LOSS.get(loss, loss)
        return Backtest(loss, tuple(periods), tuple(self._rows), losses, blocks, sound)

    def _every_row(self, period: int, following: int) -> Selection:
        """Those in the window before `following` whose labels are final when `period` ends."""
        schedule = self._rows_of.schedule
        self._rows_of.table.prepare(schedule.first_in_window(following))
        stretch = Stretch(schedule.window_start(following), schedule.final_until(period))
        return self._rows_of.table.select([stretch])

    def _refit(self, name: str, table: Selection, advice: Report | None = None) -> bool:
        """Where a broken batch makes training fail, the old model stays, as in a pipeline."""
        with suppress(Exception):
            self._models[name] = self._fit(table, advice)
            return True
        return False

    def _fit(self, table: Selection, advice: Report | None = None) -> _Fitted:
        rows, labels = self._labelled(table.whole())
        weights = self._own(rows)
        if advice is not None and needs_function(advice):
            weights = training_weights(advice, rows, self._options.sample_weight).to_numpy()
        types = text_types(self._options.model, rows[self._columns])
        X = typed(rows[self._columns], types)
        return _Fitted(fit_weighted(self._options.model, X, labels, weights), types)

    def _labelled(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        labels = rows[self._options.target]
        if not is_classifier(self._options.model):
            labels = pd.Series(numbers(labels), labels.index)
        is_labelled = labels.notna().to_numpy()
        return rows[is_labelled], np.array(labels[is_labelled].tolist())

    def _own(self, rows: pd.DataFrame) -> Floats | None:
        name = self._options.sample_weight
        return None if name is None else own_weights(rows, name)
