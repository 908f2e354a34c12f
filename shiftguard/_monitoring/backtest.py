"""What obeying the gate would have done to a model, beside never and always retraining it.

Each period is scored by models that have seen only earlier ones. Its labels then arrive, the gate
judges it, and the models are trained for the next.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from shiftguard._core.arrays import Array, Floats
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import cell
from shiftguard._core.results.backtest import STRATEGIES, Backtest
from shiftguard._core.results.labels import METRICS
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.store import Selection
from shiftguard._gate.table import Stretch
from shiftguard._gate.weights import needs_function, training_weights
from shiftguard._labels.classes import numbers
from shiftguard._labels.estimators.columns import model_columns, text_types, typed
from shiftguard._labels.estimators.fitting import fit_weighted
from shiftguard._labels.estimators.losses import row_losses
from shiftguard._report.report import Report
from shiftguard._shift.weights.carried import own_weights

_MEAN_OF_LOSS = {"absolute error": "MAE", "squared error": "MSE"}
#: A fitted model, as the function that gives its loss on each of some labelled rows.
Losses = Callable[[pd.DataFrame, Array], Floats]


class Backtester:
    def __init__(self, first: LivePeriod) -> None:
        options = self._options = first.table.options
        reference = _every_row(first.number - 1, first)
        self._columns = model_columns(reference.empty, options)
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

    def score(self, period: LivePeriod) -> None:
        """On the period's sound rows, or on all of them if it has none."""
        table, whole = period.table, period.whole
        sound = [replace(whole, without=x.without) for x in period.sound_rows(period.number)[:1]]
        is_sound = table.count(sound) > 0
        rows, labels = self._labelled(table.batch(sound[0] if is_sound else whole))
        self._sound.append(is_sound)
        self._rows.append(len(rows))
        for name, losses in self._models.items():
            loss = np.nan
            with suppress(Exception):  # A broken batch may be more than the model can read.
                loss = float(np.average(losses(rows, labels), weights=self._own(rows)))
            self._losses[name].append(loss if np.isfinite(loss) else None)

    def retrain(self, period: LivePeriod, following: LivePeriod, report: Report) -> None:
        """Both models learn from the window before the next period, so that the contest is fair.

        After a block the gate's model stays as it is, as it would in a pipeline.
        """
        table = period.table
        every_row = _every_row(period.number, following)
        retrained = self._refit("always", every_row)
        if not report.holds():
            return
        window = following.sound_window(period.number).values()
        sound = table.select(table.showing_labels(x for parts in window for x in parts))
        if retrained and not needs_function(report) and np.array_equal(sound.rows, every_row.rows):
            self._models["gate"] = self._models["always"]
        else:
            self._refit("gate", sound, report)

    def result(self, periods: tuple[str, ...], blocks: int) -> Backtest:
        losses = {name: tuple(each) for name, each in self._losses.items()}
        loss = METRICS[self._metric].loss
        loss = _MEAN_OF_LOSS.get(loss, loss)
        return Backtest(loss, periods, tuple(self._rows), losses, blocks, tuple(self._sound))

    def _refit(self, name: str, table: Selection, advice: Report | None = None) -> bool:
        """Where a broken batch makes training fail, the old model stays, as in a pipeline."""
        with suppress(Exception):
            self._models[name] = self._fit(table, advice)
            return True
        return False

    def _fit(self, table: Selection, advice: Report | None = None) -> Losses:
        rows, labels = self._labelled(table)
        model = self._options.model
        columns = self._columns
        weights = self._own(rows)
        if advice is not None and needs_function(advice):
            weights = training_weights(advice, rows, self._options.sample_weight).to_numpy()
        types = text_types(model, rows[columns])
        fitted = fit_weighted(model, typed(rows[columns], types), labels, weights)
        return lambda new, y: row_losses(fitted, typed(new[columns], types), y, self._metric)

    def _labelled(self, table: Selection) -> tuple[pd.DataFrame, Array]:
        rows = table.whole()
        labels = rows[self._options.target]
        if not is_classifier(self._options.model):
            labels = pd.Series(numbers(labels), labels.index)
        return rows[labels.notna().to_numpy()], np.array(labels.dropna().tolist())

    def _own(self, rows: pd.DataFrame) -> Floats | None:
        name = self._options.sample_weight
        return None if name is None else own_weights(rows, name)


def _every_row(as_of: int, following: LivePeriod) -> Selection:
    """Those in the window before `following` whose labels are final, sound or not."""
    table, schedule = following.table, following.schedule
    table.prepare(schedule.first_in_window(following.number))
    start = schedule.window_start(following.number)
    end = schedule.final_until(as_of)
    return table.select([Stretch(start, end)])
