"""Cross-fit the domain classifier, and calibrate its logit into log p(x)/q(x)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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
        stacked, codes = np.stack(values), with_pairs(codes, self.pairs)
        folds = fold_of(keys, len(self.models))
        scores = np.zeros(len(keys))
        for fold, model in enumerate(self.models):
            if len(rows := np.flatnonzero(folds == fold)):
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
        #: In the table's order.
        self.weights = None if weights is None else weights[table.positions]
        self._worth = (
            None if self.weights is None else in_effective_rows(self.weights, table.is_incoming)
        )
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
    sizes = np.bincount(is_incoming, minlength=2)
    most = max(_MOST_ROWS_PER_ROW * sizes.min(), _FEW_ROWS)
    is_larger = is_incoming == sizes.argmax()
    return ~is_larger | (np.cumsum(is_larger) * most % sizes.max() < most)


def _calibrate(scores: Floats, is_incoming: Mask, weights: Reals | None) -> tuple[float, float]:
    """Platt scaling, shrunk to nothing where the scores are no better than chance."""
    spread = scores.std()
    if spread == 0:
        return 0.0, 0.0
    share = np.average(is_incoming, weights=weights)
    prior = np.log(share / (1 - share))
    weights = np.ones_like(scores) if weights is None else weights
    terms = np.stack([scores, np.ones_like(scores)])
    # Keeps the slope finite where the sides separate.
    penalty = np.array([min(spread, 1.0) ** 2, 1e-6])
    start = np.array([1.0, prior])
    fitted = fit_logistic(terms, is_incoming.astype(float), weights, penalty, start, tolerance=1e-5)
    fitted[1] -= prior
    if fitted[0] <= 0:
        return 0.0, 0.0
    moments = np.cov(scores, is_incoming, aweights=weights, ddof=0)
    z_squared = moments[0, 1] ** 2 / (moments[0, 0] * moments[1, 1]) * weights.sum()
    fitted *= max(0.0, 1 - (_CHANCE / max(z_squared, 1e-9)) ** 2)
    return float(fitted[0]), float(fitted[1])
