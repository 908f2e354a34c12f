"""Cross-fit the domain classifier, and calibrate its logit into log p(x)/q(x).

Assumes that rows which belong together share a key, and so a fold.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shiftguard._core.arrays import Floats, Mask
from shiftguard._core.linear import Reals, fit_logistic
from shiftguard._core.options import Options
from shiftguard._core.threads import map_threads
from shiftguard._shift.classifier.design import Design, with_pairs
from shiftguard._shift.classifier.histograms import RowBlocks
from shiftguard._shift.classifier.pairs import Pair
from shiftguard._shift.classifier.resampling import draw_rows, in_effective_rows, with_rows
from shiftguard._shift.classifier.term_model import TermModel, fit_terms
from shiftguard._shift.counting import thinned
from shiftguard._table.columns.binned import fold_of
from shiftguard._table.columns.row_clusters import Keys
from shiftguard._table.kinds.base import Values
from shiftguard._table.kinds.column import Codes

#: With this many rows on each side, more folds would cost time and gain next to nothing.
_PLENTY = 20_000
#: Rows of the larger side for each of the smaller's. With 25, weeks of `hotel_bookings` lost
#: a tenth of the shift that is found. A side of few rows costs too little to be thinned.
_MOST_ROWS_PER_ROW, _FEW_ROWS = 40, 20_000
#: With fewer training rows on a side, a fold's model is 0.
_LEAST_ROWS = 5
#: Scores whose squared z is no more than this are shrunk to nothing: two standard errors.
_CHANCE = 4


class Model(Protocol):
    def log_ratio(self, values: Values, codes: Codes) -> NDArray[np.float32]: ...


@dataclass(frozen=True, eq=False)
class Ratio:
    """Scores any row with the model that left its fold out."""

    pairs: list[Pair]
    models: list[Model]
    slope: float
    intercept: float

    def log_ratio(self, values: Sequence[Values], codes: Codes, keys: Keys) -> Floats:
        stacked = np.stack(values)
        codes = with_pairs(codes, self.pairs)
        folds = fold_of(keys, len(self.models))
        scores = np.zeros(len(keys))
        for fold, model in enumerate(self.models):
            rows = np.flatnonzero(folds == fold)
            if len(rows):
                scores[rows] = model.log_ratio(stacked.take(rows, 1), codes.take(rows, 1))
        return self.slope * scores + self.intercept


class Domain:
    """The classifier's scores for every row of the table, each from a model that never saw it.

    `weights` says how many rows each row stands for, in input order. The ratio is then that of the
    weighted sides.
    """

    def __init__(
        self, design: Design, options: Options, threads: int, weights: Floats | None = None
    ) -> None:
        table = design.table
        self.design, self._options, self._threads = design, options, threads
        self._given, self._worth = weights, None
        #: In the table's order.
        self.weights = np.ones(table.rows)
        if weights is not None:
            self.weights = weights[table.positions]
            self._worth = in_effective_rows(self.weights, table.is_incoming)
        count = 2 if min(table.reference_rows, table.incoming_rows) >= _PLENTY else 5
        self.folds = table.folds(count)
        positions = np.arange(table.rows)
        is_learnt = _worth_learning(table.is_incoming) | (weights is not None)
        #: Each fold's rows to learn from.
        self.parts = [RowBlocks.of(design.codes, positions[f][is_learnt[f]]) for f in self.folds]
        fitted = map_threads(self._hold_out, range(count), threads)
        self.models = [model for model, _ in fitted]
        self.scores = np.concatenate([scores for _, scores in fitted]).astype(np.float64)
        slope, intercept = _calibrate(self.scores, table.is_incoming, self._worth)
        self.ratio = Ratio(design.pairs, self.models, slope, intercept)
        self.log_ratio = slope * self.scores + intercept

    def _hold_out(self, fold: int) -> tuple[Model, NDArray[np.float32]]:
        model = self.fit([other for other in range(len(self.folds)) if other != fold])
        return model, self.score(model, self.folds[fold])

    def without_weights(self) -> Domain:
        """The same comparison on rows drawn by their weights, for steps that count plain rows."""
        if self._worth is None:
            return self
        table = self.design.table
        drawn = with_rows(table, draw_rows(self._worth, self._options.seed))
        return Domain(Design.of(drawn), self._options, self._threads)

    def without_columns(self, names: Collection[str]) -> Domain:
        """The classifier fitted again, if the weights must not follow these columns."""
        if not names:
            return self
        table = self.design.table
        kept = [j for j, column in enumerate(table.columns) if column.name not in names]
        columns = [table.columns[j] for j in kept]
        table = replace(table, columns=columns, values=table.values[kept], codes=table.codes[kept])
        return Domain(Design.of(table), self._options, self._threads, self._given)

    def fit(self, folds: list[int]) -> Model:
        rows = RowBlocks.joined([self.parts[fold] for fold in folds])
        options, drawn = self._options, rows.positions
        if self._worth is not None:
            drawn = drawn[draw_rows(self._worth[drawn], options.seed)]
        incoming = int(self.design.table.is_incoming[drawn].sum())
        if min(incoming, len(drawn) - incoming) < _LEAST_ROWS:
            return TermModel()
        if options.classifier is None:
            return fit_terms(self.design, rows, self._worth)
        from shiftguard._shift.classifier.classifiers import fit_classifier

        return fit_classifier(options.classifier, self.design, drawn, options.seed)

    def score(self, model: Model, rows: slice) -> NDArray[np.float32]:
        if rows.start == rows.stop:
            return np.zeros(0, dtype=np.float32)
        return model.log_ratio(self.design.table.values[:, rows], self.design.codes[:, rows])


def _worth_learning(is_incoming: Mask) -> Mask:
    """All of the smaller side, and an even spread of the larger one. Every row is still scored."""
    sides = is_incoming, ~is_incoming
    most = max(_MOST_ROWS_PER_ROW * min(side.sum() for side in sides), _FEW_ROWS)
    return thinned(sides[0], most) | thinned(sides[1], most)


def _calibrate(scores: Floats, is_incoming: Mask, weights: Reals | None) -> tuple[float, float]:
    """Platt scaling, shrunk to nothing where the scores are no better than chance."""
    spread = scores.std()
    if spread == 0:
        return 0.0, 0.0
    share = np.average(is_incoming, weights=weights)
    prior = log(share / (1 - share))
    weights = np.ones_like(scores) if weights is None else weights
    terms = np.stack([scores, np.ones_like(scores)])
    # Keeps the slope finite where the sides separate.
    penalty = np.array([min(spread, 1.0) ** 2, 1e-6])
    start = np.array([1.0, prior])
    fitted = fit_logistic(terms, is_incoming.astype(float), weights, penalty, start, tolerance=1e-5)
    slope, intercept = fitted.tolist()
    moments = np.cov(scores, is_incoming, aweights=weights, ddof=0)
    z_squared = moments[0, 1] ** 2 / (moments[0, 0] * moments[1, 1]) * weights.sum()
    if slope <= 0 or z_squared <= _CHANCE:
        return 0.0, 0.0
    kept = float(1 - (_CHANCE / z_squared) ** 2)
    return kept * slope, kept * (intercept - prior)
