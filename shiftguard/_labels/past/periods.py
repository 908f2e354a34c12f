"""Treat each late period of the reference as a batch, and hold its estimates against its labels.

Assumes that the batch will stray from the estimates about as far as those periods did.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._core.arrays import Floats, Places
from shiftguard._core.linear import cross_fit_ridge, gram_of, solve_ridge
from shiftguard._core.results.labels import METRICS
from shiftguard._labels.inference import normalised, some, sum_by
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.models import Models
from shiftguard._labels.past.date_columns import date_columns
from shiftguard._labels.past.forward import TERMS, Turn, tried_periods, turns
from shiftguard._labels.past.record import NEWS, SHARE, TrackRecord, ordinary

#: A period's new relation is learnt by a ridge regression on this many terms and rows.
_RELATION_TERMS, _RELATION_ROWS, _RELATION_FOLDS, _RELATION_PENALTY = 64, 2_000, 4, 10.0
#: Label shift fits as well as it ever does here, if it leaves this many times the past's misfit.
_USUAL_MISFIT = 1.5
#: A model's loss is taken to change by no more than this factor with its age.
_MOST_AGEING = 4.0


@dataclass(frozen=True, eq=False)
class Hindsight:
    #: A turn for each period that was tried, and then the batch's.
    turns: list[Turn]
    #: Of the class shares, as estimated under covariate shift and under label shift.
    by_features: TrackRecord
    by_label: TrackRecord
    #: The batch's class shares are news, and leave no more unexplained than past periods' did.
    fits_as_usual: bool
    #: The factor on each period's loss for a model that knows no row of it, nor any later row.
    ageing: Floats
    #: {a policy's limit: what is ordinary for it}.
    limits: dict[str, float]
    #: The table's features that only follow the date.
    date_columns: list[int]

    def record(self, *, by_label: bool) -> TrackRecord:
        return self.by_label if by_label else self.by_features


def look_back(data: LabelledRows, models: Models, *, with_concept: bool) -> Hindsight | None:
    """None where there are too few periods."""
    periods = tried_periods(data)
    if not periods:
        return None
    *past, _ = every = list(turns(data, periods))
    before = np.array([data.mean(data.is_class, turn.earlier) for turn in every])
    actual = np.array([data.mean(data.is_class, turn.rows) for turn in past])
    # The variance of the class shares among a turn's rows, given their features.
    of_one_row = models.posteriors * (1 - models.posteriors)
    chance = np.array([data.mean(of_one_row, turn.rows) * data.luck(turn.rows) for turn in every])
    estimates = [_estimates(data, models, *each) for each in zip(every, before, strict=True)]
    averaged, matched = np.swapaxes(estimates, 0, 1)
    by_label = TrackRecord(before, matched, actual, chance, SHARE)

    largest_changes = np.abs(actual - before[:-1]).max(axis=1)
    limits = {"max_prior_change": min(ordinary(largest_changes), 1.0)}
    if with_concept:
        limits["max_concept_size"] = min(ordinary([_relation_size(data, t) for t in past]), 1.0)
    judged = data.as_numbers(*models.judged)
    return Hindsight(
        turns=every,
        by_features=TrackRecord(before, averaged, actual, chance, SHARE),
        by_label=by_label,
        fits_as_usual=by_label.news > NEWS and _fits_as_usual(data, every, [*actual, matched[-1]]),
        ageing=np.array([_ageing(data, turn, judged) for turn in past]),
        limits=limits,
        date_columns=date_columns(data, past),
    )


def _estimates(data: LabelledRows, models: Models, turn: Turn, before: Floats) -> list[Floats]:
    """The turn's class shares under covariate shift, and under label shift from `before`."""
    rows, classes = turn.spared, data.classes
    averaged = normalised(data.weights[turn.rows]) @ turn.scores[:, :classes]
    # The full models' scores join in, since weak scores would make label shift look hopeless.
    wanted = averaged + data.mean(models.posteriors, turn.rows)
    scores = turn.spared_scores[:, :classes] + models.posteriors[rows]
    codes, weights = data.codes[rows], data.weights[rows]
    # One imagined row of no particular class stands in for a class that has none.
    sums = sum_by(codes, scores, classes, weights) + normalised(weights) @ scores
    class_means = sums / (np.bincount(codes, weights, classes)[:, None] + 1)
    # The change in shares that mixes the classes' mean scores into the period's mean.
    contrasts = class_means - class_means.mean(axis=0)
    change = solve_ridge(gram_of(contrasts), contrasts @ (wanted - before @ class_means), 1e-4)
    return [normalised(np.maximum(shares, 0)) for shares in (averaged, before + change)]


def _ageing(data: LabelledRows, turn: Turn, judged: Floats) -> float:
    """How much the turn's model loses on the judged one, in a new period against known ones."""

    def loss(rows: Places, outputs: Floats) -> float:
        errors = np.abs(data.truth[rows] - outputs) ** METRICS[data.target.metric].power
        return data.weights[rows] @ errors.sum(axis=1) + 1e-9

    new, known = (
        loss(rows, scores[:, data.classes :]) / loss(rows, judged[rows])
        for rows, scores in ((turn.rows, turn.scores), (turn.spared, turn.spared_scores))
    )
    return np.clip(new / known, 1 / _MOST_AGEING, _MOST_AGEING)


def _fits_as_usual(data: LabelledRows, every: list[Turn], shares: list[Floats]) -> bool:
    """A turn's misfit is the largest move in a term that its class shares leave unexplained."""
    terms = data.features.terms.values[TERMS].T
    spreads = terms.std(axis=0, dtype=float) + 0.05
    class_means = data.class_means(terms)
    moves = np.array([data.mean(terms, turn.rows) for turn in every]) - shares @ class_means
    misfits = np.abs(moves / spreads).max(axis=1)
    return bool(misfits[-1] <= _USUAL_MISFIT * misfits[:-1].max())


def _relation_size(data: LabelledRows, turn: Turn) -> float:
    """The share of a period's squared error that relearning would remove, apart from its level.

    It stands in for the size of a concept shift, whose own relearning costs too much to repeat.
    """
    kept = some(np.arange(len(turn.rows)), _RELATION_ROWS)
    terms = data.features.terms.values[:_RELATION_TERMS].take(turn.rows[kept], axis=1)
    errors = (data.truth[turn.rows] - turn.scores[:, data.classes :])[kept]
    errors -= errors.mean(axis=0)
    # Each fold is a run of rows, and so holds whole clusters.
    folds = np.arange(len(kept)) * _RELATION_FOLDS // len(kept)
    learnt = cross_fit_ridge(terms, errors, np.ones(len(kept)), _RELATION_PENALTY, folds)
    agreement = max((learnt * errors).sum(), 0)
    # The squared correlation of the errors with what other folds taught of them.
    return float(agreement**2 / ((learnt**2).sum() * (errors**2).sum() + 1e-300))
