"""Whether P(y given x) changed by more than new priors explain, from the incoming labels.

Under covariate shift, label shift or both, the log odds that a labelled row is incoming are
a(x) + b(y). Concept shift is an interaction between x and y. It is found by a score test whose
bias is the product of the errors in the model of the side and in the model of the labels, so
that one poor model does not raise an alarm.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from shiftguard._core.arrays import Floats
from shiftguard._core.linear import fit_logistic, fit_ridge
from shiftguard._labels.inference import (
    distance_of,
    normalised,
    p_value_of_largest,
    standardised,
    trimmed,
    variance,
)
from shiftguard._labels.labelled import LEAST_CLUSTERS, LEAST_ROWS, LabelledRows
from shiftguard._labels.learners.features import mid_ranks
from shiftguard._labels.learners.stacking import calibrated, class_members, conditional_mean
from shiftguard._labels.metrics import Outputs
from shiftguard._shift.classifier.ranking import best_first

_MAX_TERMS = 30
#: The test fits each class's new prior, which fewer rows cannot do.
_ROWS_PER_CLASS = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class Relation:
    #: Of the test for concept shift, and the share of the incoming loss that relearning removes.
    p_value: float
    size: float
    #: Of the test that the labels' odds, given x, moved at all: the mark of label shift.
    tilt_p_value: float
    #: The factor on each class's odds that new priors account for.
    tilt: Floats
    #: Labelled incoming rows on the shared support, and off it.
    rows: int
    untested_rows: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _Relearnt:
    """The labels and three models of their mean: a column per class, or one for a number."""

    truth: Floats
    #: The reference's model, that model at the new priors, and one that learnt from incoming rows.
    before: Floats
    tilted: Floats
    after: Floats
    #: Changes to the model that the test looks along: the one learnt, and a weaker old relation.
    directions: tuple[Floats, Floats]
    #: Functions of the label, and of the reference's model, for the model of the side.
    label_terms: Floats
    score_terms: Floats

    def losses(self, model: Floats) -> Floats:
        if self.truth.shape[1] == 1:
            return ((self.truth - model) ** 2)[:, 0]
        return -(self.truth * _log(model)).sum(axis=1)


def concept_obstacle(data: LabelledRows) -> str | None:
    """Why the test cannot run, if it cannot."""
    if not data.is_labelled_incoming.any():
        return "the incoming batch has no labels"
    rows = data.is_comparable.sum()
    needed = max(LEAST_ROWS, _ROWS_PER_CLASS * data.classes)
    if rows < needed:
        return (
            f"{rows:,} labelled incoming rows lie on the shared support; the test needs {needed:,}"
        )
    if data.is_reference.sum() < needed:
        return f"the test needs {needed:,} labelled reference rows"
    if not data.are_enough(data.is_comparable):
        return f"the labelled incoming rows come from fewer than {LEAST_CLUSTERS} groups"
    return None


def compare_relation(
    data: LabelledRows, stand_in: Outputs, label_shift_fits: bool, shift_auc: float, alpha: float
) -> Relation:
    """Compare the reference with the labelled incoming rows on the shared support."""
    rows, labelled = int(data.is_comparable.sum()), int(data.is_labelled_incoming.sum())
    data, tested = data.tested(data.is_comparable)
    probabilities = stand_in.probabilities[tested]
    tilt = _fitted_tilt(data, probabilities)
    commonest = best_first(data.reference_shares)[:_MAX_TERMS]
    if data.outcomes is None:
        fit = _relearn_classes(data, probabilities, tilt, probabilities[:, commonest])
    else:
        values = trimmed(data.outcomes), stand_in.predictions[tested]
        fit = _relearn_values(data, probabilities, tilt, *values)

    # First, whether the labels tell the sides apart at all, given x.
    x_terms = np.hstack([_shift_terms(data), fit.score_terms])
    chance_by_x = _chance_of_incoming(data, x_terms)
    # Where the sides overlap, the mean label leans to the side that is rarer there.
    lean = chance_by_x[:, None] * (fit.after - fit.before)
    columns = commonest if fit.truth.shape[1] > 2 else [0]  # Two classes make one test.
    levels = (fit.truth - fit.before - lean)[:, columns]
    tilt_p_value = p_value_of_largest(_z_scores(data, x_terms, chance_by_x, levels), data.freedom)

    # Then, whether an interaction does. The labels are scaled up, so that the penalty spares them.
    terms = np.hstack([x_terms, 3 * fit.label_terms])
    chance = _chance_of_incoming(data, terms)
    residuals = fit.truth - fit.after + lean
    interactions = np.column_stack([(change * residuals).sum(axis=1) for change in fit.directions])
    # Rows teach each other the learnt direction, which can double the variance of its sum. The
    # other needs no learning, and so few labels: it asks whether the old relation has weakened.
    z_scores = _z_scores(data, terms, chance, interactions) / np.sqrt([2, 1])
    p_values = [p_value_of_largest(z_score, data.freedom, sides=1) for z_score in z_scores]

    # Last, a move in the odds that new priors cannot have made counts as a new relation too.
    baseline = fit.tilted
    is_tilted = tilt_p_value < alpha and not label_shift_fits
    if is_tilted and _left_no_trace(data, probabilities, tilt, shift_auc):
        p_values.append(tilt_p_value)
        tilt = np.ones(data.classes)
        baseline = fit.before
        chance = chance_by_x
    return Relation(
        p_value=min(len(p_values) * min(p_values), 1.0),
        size=_size(data, fit.losses(baseline), fit.losses(fit.after), chance),
        tilt_p_value=tilt_p_value,
        tilt=tilt,
        rows=rows,
        untested_rows=labelled - rows,
    )


def _relearn_classes(
    data: LabelledRows, before: Floats, tilt: Floats, leading: Floats
) -> _Relearnt:
    """`leading` holds the commonest classes' columns of `before`."""
    truth = data.is_class.astype(float)
    tilted = normalised(before * tilt)
    learner = data.features.with_columns(leading[:, : min(data.classes - 1, 10)])
    members = class_members(learner, data.codes, data.is_incoming, data.classes)
    after = calibrated(learner, [*members, tilted], data.codes, data.is_incoming)
    return _Relearnt(
        truth=truth,
        before=before,
        tilted=tilted,
        after=after,
        directions=(_log(after) - _log(tilted), -_log(tilted)),
        label_terms=truth,
        score_terms=np.hstack([_log(leading) / 2, leading]),
    )


def _relearn_values(
    data: LabelledRows, bins: Floats, tilt: Floats, values: Floats, predictions: Floats
) -> _Relearnt:
    """`bins` holds the probability of each quantile bin, which is what new priors move."""
    truth, before = (np.stack([values, predictions]) - values.mean()) / (values.std() or 1.0)
    middles = truth @ data.is_class / (data.is_class.sum(axis=0) + 1e-9)
    tilted = before + (normalised(bins * tilt) - bins) @ middles
    learner = data.features.with_columns(before[:, None])
    after = conditional_mean(learner, truth, data.is_incoming, [tilted])
    return _Relearnt(
        truth=truth[:, None],
        before=before[:, None],
        tilted=tilted[:, None],
        after=after[:, None],
        directions=((after - tilted)[:, None], -np.clip(tilted, -2, 2)[:, None]),
        label_terms=np.hstack([data.is_class, _bent(truth)]),
        score_terms=np.hstack([_log(bins) / 2, bins, _bent(before)]),
    )


def _size(data: LabelledRows, old_losses: Floats, new_losses: Floats, chance: Floats) -> float:
    """The share of the incoming loss that relearning removes because the relation changed.

    More rows help on both sides, while a new relation helps on one and hurts as much on the other.
    """
    gains = old_losses - new_losses
    odds = chance / np.maximum(1 - chance, 0.05)
    incoming = data.mean(gains, data.is_incoming)
    reference = gains @ data.parts(odds * data.is_reference)
    gain = np.minimum(incoming, (incoming - reference) / 2)
    old_loss = max(data.mean(old_losses, data.is_incoming), 1e-12)
    return float(np.clip(gain / old_loss, 0, 1))


def _left_no_trace(
    data: LabelledRows, probabilities: Floats, tilt: Floats, shift_auc: float
) -> bool:
    """Whether the labels' odds moved without the change in x that new priors would bring.

    A constant added to a regression's target is such a move. Calling it new priors would take a
    covariate shift that cancels their trace, larger than all the shift that is seen.
    """
    trace = np.log(probabilities @ tilt)
    sides = data.is_reference, data.is_reference * tilt[data.codes], data.is_incoming
    plain, tilted, in_batch = map(data.parts, sides)
    before = plain @ trace
    foreseen = tilted @ trace
    after = in_batch @ trace
    influence = in_batch * (trace - after) - tilted * (trace - foreseen)
    spread = plain @ (trace - before) ** 2
    # In squares: what a covariate shift of the size that was seen could cancel, and chance.
    by_shift = (after - before) ** 2 + distance_of(shift_auc) ** 2 * spread
    by_chance = 4 * variance(influence, data.cluster_ids)
    return bool((foreseen - after) ** 2 > max(by_shift, by_chance))


def _fitted_tilt(data: LabelledRows, probabilities: Floats) -> Floats:
    """The factor per class that makes the incoming probabilities add up to the counts."""
    probabilities, weights = probabilities[data.is_incoming], data.weights[data.is_incoming]
    counts = weights @ data.is_class[data.is_incoming] + 0.5
    tilt = np.ones(len(counts))
    for _ in range(50):
        expected = (weights / (probabilities @ tilt)) @ probabilities
        tilt = counts / (expected + 0.5 / tilt.mean())
    return tilt / tilt.mean()


def _shift_terms(data: LabelledRows) -> Floats:
    """A constant, the log ratio, and the columns that moved most, in case it falls short."""
    features, sides = data.features, (data.is_reference, data.is_incoming)
    before, after = (features.ranks[:, side].mean(axis=1, dtype=np.float64) for side in sides)
    count = min(_MAX_TERMS, min(side.sum() for side in sides) // 20)
    columns = best_first(np.abs(after - before))[:count]
    values = features.values[columns[~features.is_category[columns]]]
    ratios = data.log_ratio, np.tanh(data.log_ratio)
    return np.vstack([np.ones(len(features)), *ratios, 2 * features.ranks[columns], values]).T


def _chance_of_incoming(data: LabelledRows, terms: Floats) -> Floats:
    penalty = np.full(terms.shape[1], 1 / 3)
    start = np.zeros(terms.shape[1])
    penalty[0] = 1e-9
    start[0] = special.logit(np.average(data.is_incoming, weights=data.weights))
    # The score test takes one more Newton step itself, so the fit may stop early.
    slopes = fit_logistic(terms.T, data.is_incoming.astype(float), data.weights, penalty, start)
    return special.expit(terms @ slopes)


def _z_scores(data: LabelledRows, terms: Floats, chance: Floats, candidates: Floats) -> Floats:
    """Score tests for adding each candidate to the model of the side, with variance by cluster."""
    curvature = data.weights * chance * (1 - chance)
    fresh = candidates - terms @ fit_ridge(terms.T, candidates, curvature, 1e-3)
    influence = (data.weights * (data.is_incoming - chance))[:, None] * fresh
    # The model's own variance is a floor where a few rows carry the sum.
    floor = (data.weights * curvature) @ fresh**2
    spread = np.maximum(variance(influence, data.cluster_ids), floor)
    return standardised(influence.sum(axis=0), spread)


def _bent(values: Floats) -> Floats:
    ranks = 4 * mid_ranks(values) - 2
    return np.column_stack([values, np.clip(values, -3, 3) ** 2 / 2, ranks, np.abs(ranks)])


def _log(probabilities: Floats) -> Floats:
    return np.log(probabilities + 1e-3)
