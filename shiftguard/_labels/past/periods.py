"""Treat each late period of the reference as a batch, and hold its estimates against its labels."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from shiftguard._core.linear import gram_of, solve_ridge
from shiftguard._core.results.labels import METRICS
from shiftguard._labels.inference import Floats, Ints, normalised, some, sum_by
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.models import Models, trimmed
from shiftguard._labels.past.date_columns import date_columns
from shiftguard._labels.past.forward import Turn, tried_periods, turns
from shiftguard._labels.past.record import NEWS, SHARE, Record, ordinary

#: The trees split on the commonest classes only, which bounds the time.
_MOST_CLASSES = 5
#: A period's new relation is learnt by a ridge regression on this many terms and rows.
_RELATION_TERMS, _RELATION_ROWS, _RELATION_FOLDS, _RELATION_PENALTY = 64, 2_000, 4, 10.0
#: Label shift fits as well as it ever does here, if it leaves this many times the past's misfit.
_USUAL_MISFIT = 1.5
#: A model's loss is taken to change by no more than this factor with its age.
_MOST_AGEING = 4.0


@dataclass(frozen=True, eq=False)
class Past:
    #: A turn for each period that was tried, and then the batch's.
    turns: list[Turn]
    #: Of the class shares, as estimated under covariate shift and under label shift.
    by_features: Record
    by_label: Record
    #: The batch's class shares are news, and leave no more unexplained than past periods' did.
    fits_as_usual: bool
    #: The factor on each period's loss for a model that knows no row of it, nor any later row.
    ageing: Floats
    #: {a policy's limit: what is ordinary for it}.
    limits: dict[str, float]
    #: The table's features that only follow the date.
    date_columns: list[int]
    #: The slopes of each turn's quick domain classifier, once weights have been tried on it.
    classifiers: dict[Turn, Floats] = field(default_factory=dict)

    def record(self, *, by_label: bool) -> Record:
        return self.by_label if by_label else self.by_features


def look_back(data: LabelledRows, models: Models, *, with_concept: bool) -> Past | None:
    """None where there are too few periods."""
    if not len(periods := tried_periods(data)):
        return None
    classes = data.codes[:, None] == np.arange(data.classes)
    truth, judged = _labels_and_outputs(data, models)
    every = list(turns(data, periods, np.hstack([classes, truth]), truth))
    # Each turn's scores for its own rows, and for earlier ones: first by class, then for `truth`.
    now, then = zip(*((t.predict(t.rows), t.predict(t.spared)) for t in every), strict=True)
    by_class, for_truth = slice(data.classes), slice(data.classes, None)

    def mean(values: Floats, rows: Ints) -> Floats:
        return normalised(data.weights[rows]) @ values

    before = np.array([_shares(data, turn.earlier) for turn in every])
    actual = np.array([_shares(data, turn.rows) for turn in every[:-1]])
    chance = np.array([_chance(data, models, turn.rows) for turn in every])
    averaged, matched, ageing, sizes = [], [], [], []
    for turn, shares, scores, earlier in zip(every, before, now, then, strict=True):
        averaged.append(normalised(np.maximum(mean(scores[:, by_class], turn.rows), 0)))
        # The full models' scores join in, since weak scores would make label shift look hopeless.
        in_period = mean(scores[:, by_class] + models.posteriors[turn.rows], turn.rows)
        spared = earlier[:, by_class] + models.posteriors[turn.spared]
        matched.append(_matched(data, turn.spared, spared, in_period, shares))
        if turn is not every[-1]:
            ratios = [
                _loss(data, rows, truth, forward[:, for_truth])
                / _loss(data, rows, truth, judged[rows])
                for rows, forward in ((turn.rows, scores), (turn.spared, earlier))
            ]
            ageing.append(np.clip(ratios[0] / ratios[1], 1 / _MOST_AGEING, _MOST_AGEING))
            if with_concept:
                sizes.append(_relation_size(turn, truth[turn.rows] - scores[:, for_truth]))

    limits = {"max_prior_change": min(ordinary(np.abs(actual - before[:-1]).max(axis=1)), 1.0)}
    if with_concept:
        limits["max_concept_size"] = min(ordinary(sizes), 1.0)
    by_label = Record(before, np.array(matched), actual, chance, SHARE)
    mixtures = np.vstack([actual, matched[-1]])
    return Past(
        turns=every,
        by_features=Record(before, np.array(averaged), actual, chance, SHARE),
        by_label=by_label,
        fits_as_usual=by_label.news > NEWS and _fits_as_usual(data, every, mixtures),
        ageing=np.array(ageing),
        limits=limits,
        date_columns=date_columns(data, every[:-1], truth),
    )


def _labels_and_outputs(data: LabelledRows, models: Models) -> tuple[Floats, Floats]:
    """The labels as a few columns of numbers, and the judged model's outputs for the same."""
    if data.outcomes is None:
        order = np.argsort(-data.sample.masses, kind="stable")
        common = order[: 1 if data.classes == 2 else _MOST_CLASSES]
        return (data.codes[:, None] == common).astype(float), models.judged.probabilities[:, common]
    values = trimmed(np.where(data.is_reference, data.outcomes, np.nan))
    level, spread = np.nanmean(values), np.nanstd(values) or 1.0
    labels, outputs = ((v[:, None] - level) / spread for v in (values, models.judged.predictions))
    return np.nan_to_num(labels), outputs


def _shares(data: LabelledRows, rows: Ints) -> Floats:
    return normalised(np.bincount(data.codes[rows], data.weights[rows], data.classes))


def _chance(data: LabelledRows, models: Models, rows: Ints) -> Floats:
    """The variance of the class shares among these rows, given their features."""
    weights, chances = normalised(data.weights[rows]), models.posteriors[rows]
    return weights @ (chances * (1 - chances)) * data.luck(rows)


def _loss(data: LabelledRows, rows: Ints, truth: Floats, outputs: Floats) -> float:
    errors = np.abs(truth[rows] - outputs) ** METRICS[data.target.metric].power
    return float(np.average(errors.sum(axis=1), weights=data.weights[rows])) + 1e-9


def _matched(
    data: LabelledRows, rows: Ints, scores: Floats, wanted: Floats, shares: Floats
) -> Floats:
    """The shares that mix each class's mean scores, on these rows, into the `wanted` mean."""
    codes, weights = data.codes[rows], data.weights[rows]
    masses = np.bincount(codes, weights, data.classes)[:, None]
    overall = normalised(weights) @ scores
    # One imagined row of no particular class stands in for a class that has none.
    means = (sum_by(codes, scores, data.classes, weights) + overall) / (masses + 1)
    contrasts = means - means.mean(axis=0)
    change = solve_ridge(gram_of(contrasts), contrasts @ (wanted - shares @ means), 1e-4)
    return normalised(np.maximum(shares + change, 0))


def _fits_as_usual(data: LabelledRows, every: list[Turn], shares: Floats) -> bool:
    """A turn's misfit is the largest move in a term that its class shares leave unexplained."""
    terms = every[0].terms[1:]
    spreads, misfits = terms.std(axis=1, dtype=float) + 0.05, []
    means = data.sample.class_means(terms.T)
    for turn, mixture in zip(every, shares, strict=True):
        moved = (
            terms.take(turn.rows, axis=1) @ normalised(data.weights[turn.rows]) - mixture @ means
        )
        misfits.append(np.abs(moved / spreads).max(initial=0))
    return bool(misfits[-1] <= _USUAL_MISFIT * max(misfits[:-1]))


def _relation_size(turn: Turn, errors: Floats) -> float:
    """The share of a period's squared error that relearning would remove, apart from its level.

    It stands in for the size of a concept shift, whose own relearning costs too much to repeat.
    """
    kept = some(np.arange(len(errors)), _RELATION_ROWS)
    terms = turn.terms[:_RELATION_TERMS].take(turn.rows[kept], axis=1)
    errors = errors[kept] - errors[kept].mean(axis=0)
    gram, sums, learnt = gram_of(terms), terms @ errors, np.zeros(errors.shape)
    for held in np.array_split(np.arange(len(errors)), _RELATION_FOLDS):
        own = terms[:, held]
        slopes = solve_ridge(gram - gram_of(own), sums - own @ errors[held], _RELATION_PENALTY)
        learnt[held] = own.T @ slopes
    agreement = max((learnt * errors).sum(), 0)
    return float(agreement**2 / ((learnt**2).sum() * (errors**2).sum() + 1e-300))
